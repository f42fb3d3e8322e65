"""The private names of Chainer's that this package leans on. Patching checks for them."""

import functools
import importlib

import chainer
import numpy as np

_OF_MODULES = {
    "chainer": "_thread_local config._local config._global _get_link_hooks",
    "chainer._backprop": "_backprop_to_all",
    "chainer._backprop_utils": "GradTable.get_as_list _reduce backprop_step",
    "chainer.function_node": "_backprop",
    "chainer.optimizer": "_OptimizerHookable",
    "chainer.reporter": "_get_reporters",
    "chainer.variable": "_check_grad_type",
    "chainer.functions.activation.leaky_relu": "_LeakyReLUGrad",
    "chainer.functions.loss.softmax_cross_entropy": "_SoftmaxCrossEntropyGrad_NoDoubleBackprop",
    "chainer.functions.normalization.batch_normalization": "_impl_selector",
    "chainer.functions.pooling.average_pooling_nd": "AveragePoolingND._get_pooling_width",
}
# Those of the nodes of single layers are named by their rules, in patching/.
_OF_OBJECTS = {
    "Variable": "_data _device _grad _grad_valid _grad_var _layout _loss_scale _node "
    "_requires_grad _set_array _set_grad_var_without_check _set_grad_without_check",
    "VariableNode": "_creator_node _data _layout _old_style_grad_generator _rank _requires_grad "
    "_set_grad_var_if_available _variable",
    "FunctionNode": "_check_data_type_forward _input_indexes_to_retain _input_layouts "
    "_is_chainerx_fallback_mode _local_function_hooks _output_count _output_indexes_to_retain "
    "_output_layouts _retained_output_data",
    "FunctionAdapter": "_function _weak_function",
    "Function": "_node _owned_node",
    "Optimizer": "_loss_scale _loss_scaling_is_dynamic _hookable._pre_update_hooks",
    "UpdateRule": "_fp32_param _hookable._post_update_hooks _hookable._pre_update_hooks "
    "_init_states _state _use_fp32_update hyperparam._parent",
}


@functools.cache
def check() -> None:
    variable, function = chainer.Variable(np.zeros(1)), chainer.Function()
    samples: tuple[object, ...] = (
        variable,
        variable.node,
        chainer.FunctionNode(),
        function.node,
        function,
    )
    samples += chainer.Optimizer().setup(chainer.Link()), chainer.UpdateRule()
    owners: list[tuple[str, object, str]] = [
        (name, importlib.import_module(name), names) for name, names in _OF_MODULES.items()
    ]
    owners += [
        (name, each, _OF_OBJECTS[name]) for each in samples for name in [type(each).__name__]
    ]
    for title, owner, names in owners:
        for name in names.split():
            try:
                functools.reduce(getattr, name.split("."), owner)
            except AttributeError:
                raise ImportError(
                    f"this Chainer lacks {title}.{name}, which patching needs. Install Chainer "
                    "7.8.1 with: chainer-deconv install-chainer",
                    name="chainer",
                ) from None
