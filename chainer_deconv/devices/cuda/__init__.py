"""GPUs that CuPy drives. Importing this calls neither CuPy nor the driver."""
