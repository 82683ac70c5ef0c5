"""Labelled data as other tools write it."""

import cv2
import highdicom as hd
import numpy as np
from pydicom.sr.codedict import codes


def write_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    assert cv2.imwrite(str(path), pixels)


def write_seg(path, source, masks, automatic=False):
    """Write a SEG of `source`. `masks` maps each segment label to its mask."""
    algorithm = hd.AlgorithmIdentificationSequence("net", codes.DCM.ArtificialIntelligence, "1")
    segments = [
        hd.seg.SegmentDescription(
            number,
            label,
            codes.SCT.AnatomicalStructure,
            codes.SCT.Tissue,
            *(("AUTOMATIC", algorithm) if automatic else ("MANUAL",)),
        )
        for number, label in enumerate(masks, 1)
    ]
    pixels = np.stack(list(masks.values()), -1)[None].astype(np.uint8)
    equipment = "Maker", "Labeller", "1", "1"
    hd.seg.Segmentation([source], pixels, "BINARY", segments, hd.UID(), 9, hd.UID(), 1, *equipment).save_as(
        path
    )
