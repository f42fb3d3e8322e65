"""ChainerCV needs its compiled extension, distutils and aliases that NumPy has dropped."""

from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from chainer_deconv.compat.repairs import With, after, stands_in

_YES, _NO = ["y", "yes", "t", "true", "on", "1"], ["n", "no", "f", "false", "off", "0"]


@stands_in("chainercv.utils.bbox._nms_gpu_post", "chainercv.utils.bbox.non_maximum_suppression")
def supply_suppression() -> object:
    return SimpleNamespace(_nms_gpu_post=_select_boxes)


def _select_boxes(mask: Any, count: int, bits: int, words: int) -> tuple[Any, int]:
    """Boxes come best first. A row of the mask has a bit for each later box that it suppresses."""
    rows, kept, suppressed = mask.astype("<u8").reshape(count, words), [], 0
    for box, row in enumerate(rows):
        if not suppressed >> box & 1:
            kept.append(box)
            suppressed |= int.from_bytes(row.tobytes(), "little")
    return np.array(kept, np.int32), len(kept)


@stands_in("distutils.util", "chainercv.utils.download")
def supply_strtobool() -> object:
    def strtobool(text: str) -> int:
        if text.lower() not in (*_YES, *_NO):
            raise ValueError(f"{text!r} is neither of {_YES} nor of {_NO}")
        return int(text.lower() in _YES)

    return SimpleNamespace(strtobool=strtobool)


_WITH_ALIASES = """
    datasets.coco.coco_instances_base_dataset datasets.cub.cub_keypoint_dataset
    datasets.voc.voc_bbox_dataset datasets.voc.voc_utils experimental.links.model.fcis.fcis
    experimental.links.model.fcis.fcis_train_chain
    experimental.links.model.fcis.utils.proposal_target_creator links.model.fpn.mask_head
    links.model.fpn.mask_utils utils.mask.scale_mask visualizations.vis_point
    utils.testing.assertions.assert_is_instance_segmentation_dataset
    utils.testing.assertions.assert_is_instance_segmentation_link
    utils.testing.assertions.assert_is_point
"""


@stands_in("numpy", *(f"chainercv.{name}" for name in _WITH_ALIASES.split()))
def supply_int_and_bool() -> object:
    return With(np, int=int, bool=bool)


@after("chainercv.links.model.fpn.bbox_head")
@after("chainercv.links.model.fpn.mask_head")
def stack_generators(module: ModuleType) -> None:
    """``hstack`` no longer takes one."""
    cuda, lenient = module.cuda, With(np, hstack=lambda arrays: np.hstack(list(arrays)))

    def get_array_module(*arrays: Any) -> Any:
        return lenient if (xp := cuda.get_array_module(*arrays)) is np else xp

    vars(module)["cuda"] = With(cuda, get_array_module=get_array_module)
