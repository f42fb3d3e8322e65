"""ChainerCV imports, and its models, transforms and evaluations run."""

import chainer
import numpy as np
import pytest
from chainercv import evaluations, transforms, utils
from chainercv.experimental.links.model.fcis import ProposalTargetCreator
from chainercv.links import SegNetBasic
from chainercv.links.model import fpn
from programs import python
from reference import assert_close
from runtime import session_of

import chainer_deconv
from chainer_deconv.compat.for_chainercv import _select_boxes


def boxes(count):
    np.random.seed(0)
    return utils.generate_random_bbox(count, (60, 60), 10, 30)


def test_it_imports_before_chainer():
    assert python("import chainercv; print(chainercv.__version__)") == "0.13.1"


def test_suppression(backend):
    (bbox,) = backend.send(boxes(200))
    expected = utils.non_maximum_suppression(boxes(200), 0.3)
    assert utils.non_maximum_suppression(bbox, 0.3).tolist() == expected.tolist()


def test_the_stand_in_for_its_extension():
    bbox = boxes(150)
    overlaps = np.zeros((150, 192), bool)
    overlaps[:, :150] = np.triu(utils.bbox_iou(bbox, bbox) >= 0.3, 1)
    mask = np.packbits(overlaps, bitorder="little").view("<u8")
    kept, count = _select_boxes(mask, 150, 64, 3)
    assert kept[:count].tolist() == utils.non_maximum_suppression(bbox, 0.3).tolist()


def test_the_targets_of_mask_r_cnn_and_fcis(backend):
    bbox, label, mask = boxes(3), np.int32([0, 1, 0]), np.ones((3, 60, 60), bool)
    rois, indices = backend.send(bbox, bbox[:1]), backend.send(label * 0, label[:1])
    found = fpn.bbox_head_loss_pre(
        rois, indices, (0.1, 0.2), backend.send(bbox), backend.send(label)
    )
    assert sum(map(len, found[0])) == 4
    labels = ProposalTargetCreator(8)(*backend.send(bbox, mask, label, bbox))[2]
    assert labels.size and set(labels.tolist()) <= {1, 2}


@pytest.mark.filterwarnings("ignore:cv2 is not installed")
def test_segnet(backend):
    np.random.seed(0)
    model = SegNetBasic(3).to_device(backend.chainer_device)
    image = transforms.resize(np.random.rand(3, 9, 9).astype("f"), (20, 23))
    expected = model.predict([image])
    with chainer_deconv.patch():
        score = evaluations.eval_semantic_segmentation(model.predict([image]), expected)
    assert score["pixel_accuracy"] > 0.99


def test_segnet_in_onnx_runtime():
    np.random.seed(0)
    model, (example, x) = SegNetBasic(3), np.random.randn(2, 1, 3, 21, 18).astype("f")
    with chainer.using_config("train", False):
        assert_close(session_of(model, example)(x)[0], model(x).array, 1e-4)
