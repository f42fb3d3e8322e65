"""Export a model, and run it in ONNX Runtime."""

import chainer
import onnx_chainer
import onnxruntime


def session_of(model, x, **options):
    """A function from an input to the list of results."""
    link = model if isinstance(model, chainer.Link) else chainer.Sequential(model)
    exported = onnx_chainer.export(link, x, input_names="x", **options)
    onnxruntime.set_default_logger_severity(3)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    # In ONNX Runtime 1.23, this pass crashes on a float16 parameter that is cast.
    left_out = ["FuseFp16InitializerToFp32NodeTransformer"]
    session = onnxruntime.InferenceSession(
        exported.SerializeToString(), settings, disabled_optimizers=left_out
    )
    return lambda x: session.run(None, {"x": x})
