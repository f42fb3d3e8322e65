"""What an operator is, and how its kernels are chosen and run. Nothing here knows any operator."""
