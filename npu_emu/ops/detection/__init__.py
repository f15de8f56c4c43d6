"""The operators of object detectors: RoI pooling, box coding, NMS and deformable sampling."""
