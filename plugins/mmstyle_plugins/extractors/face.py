"""An image model's view of one face, which is followed through the clip.

The faces are found with OpenCV's cascades: Viola and Jones 2001, "Rapid Object Detection using a Boosted Cascade of
Simple Features", https://doi.org/10.1109/CVPR.2001.990517
"""

import inspect
from pathlib import Path

import attrs
import numpy as np
import torch

from mmstyle import hub
from mmstyle.contracts import Extractor, MediaContext
from mmstyle.data import Media
from mmstyle.recipe import option

_KEY = "extractor.face.name"
_SEARCHED = 240  # pixels along a picture's shorter side, as the detector sees it
_BATCH = 32  # crops in one pass


@attrs.frozen(eq=False)
class Sighting:
    """One face in one picture."""

    time: float
    centre: np.ndarray  # x and y, in pixels
    side: float
    crop: np.ndarray  # [size, size, 3]


class Face(Extractor):
    """Any hub image model, on the crop of one face. Pictures without that face are left out."""

    takes = "pictures"
    modality = "vision"

    @attrs.frozen
    class Config:
        # the image model's hub name or folder
        name: str = attrs.field(default="facebook/dinov2-small", converter=hub.folder_or_name)
        rate: float = option(3.0, 0.01, 120)  # pictures a second
        size: int = option(112, 16, 1024)  # the crop's side in pixels. A model with fixed positions needs its own
        margin: float = option(0.15, 0, 2)  # how much of the face's width is added on each side of the crop
        smallest: float = option(0.1, 0.01, 1)  # the smallest face, as a share of the picture's shorter side

    def __init__(self, config: Config, context: MediaContext) -> None:
        try:
            import cv2
            from cv2.data import haarcascades

            self.detector = cv2.CascadeClassifier()
        except (ImportError, AttributeError):
            raise ValueError('it needs OpenCV 4, the extra "face": pip install "opencv-python-headless<5"') from None
        # Read here, since on Windows OpenCV cannot open a path that has letters outside ASCII.
        cascade = Path(haarcascades, "haarcascade_frontalface_alt2.xml").read_text(encoding="utf-8")
        storage = cv2.FileStorage(cascade, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        self.detector.read(storage.getFirstTopLevelNode())
        model = hub.load_model(config.name, _KEY, optional=("pooler.",))
        model = getattr(model, "vision_model", model)  # of a model of pictures and text, such as CLIP
        accepted = inspect.signature(model.forward).parameters
        if "pixel_values" not in accepted:
            raise ValueError(f'"{config.name}" is a {model.config.model_type} model, and takes no pictures')
        settings = hub.load_preprocessor(config.name, _KEY, pictures=True)
        self.mean, self.std = (torch.tensor(settings.get(key, 0.5)) for key in ("image_mean", "image_std"))
        self.flags = {"interpolate_pos_encoding": True} if "interpolate_pos_encoding" in accepted else {}
        self.masks = "noise" in accepted
        if self.masks:  # ViT-MAE, which even in eval mode drops patches at random and shuffles the rest
            model.config.mask_ratio = 0.0
        # The pooler is not used, and is random if the checkpoint lacks it.
        used = torch.nn.ModuleList(part for name, part in model.named_children() if name != "pooler")
        self.config, self.device = config, context.device
        self.fingerprint = hub.fingerprint(used, self.mean.tolist(), self.std.tolist())
        self.model = model.to(context.device)
        self.width = self._states([np.zeros((config.size, config.size, 3), np.uint8)]).shape[1]

    def extract(self, media: Media) -> tuple[np.ndarray, np.ndarray]:
        pictures = media.pictures(self.config.rate)
        track = follow([self._sightings(time, picture) for time, picture in pictures])
        batches = [self._states([s.crop for s in track[i : i + _BATCH]]) for i in range(0, len(track), _BATCH)]
        starts = np.array([sighting.time for sighting in track])
        frames = np.concatenate([np.zeros((0, self.width), np.float32), *batches])
        return frames, np.stack([starts, starts + 1 / self.config.rate], axis=1)

    def _sightings(self, time: float, picture: np.ndarray) -> list[Sighting]:
        import cv2

        shorter, size = min(picture.shape[:2]), self.config.size
        scale = min(1.0, max(_SEARCHED, 24 / self.config.smallest) / shorter)  # the cascade needs about 24 pixels
        grey = cv2.resize(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), None, None, scale, scale, cv2.INTER_AREA)
        least = round(self.config.smallest * shorter * scale)
        boxes = self.detector.detectMultiScale(grey, scaleFactor=1.15, minNeighbors=3, minSize=(least, least))
        sightings = []
        for x, y, side, _ in sorted(map(tuple, np.reshape(boxes, (-1, 4)) / scale)):  # their order is not fixed
            centre, wide = np.array([x + side / 2, y + side / 2]), round(side * (1 + 2 * self.config.margin))
            crop = cv2.getRectSubPix(picture, (wide, wide), tuple(centre))
            crop = cv2.resize(crop, (size, size), interpolation=cv2.INTER_AREA if wide > size else cv2.INTER_CUBIC)
            sightings.append(Sighting(time, centre, side, crop))
        return sightings

    @torch.inference_mode()
    def _states(self, crops: list[np.ndarray]) -> np.ndarray:
        """Give each crop's last states, averaged over its patches, as [N, D]."""
        pixels = ((torch.from_numpy(np.stack(crops)) / 255 - self.mean) / self.std).permute(0, 3, 1, 2)
        flags: dict[str, object] = dict(self.flags)
        if self.masks:  # the patches are sorted by this, so they keep their order
            patches = (self.config.size // self.model.config.patch_size) ** 2
            flags["noise"] = torch.arange(patches, device=self.device).expand(len(crops), -1)
        states = self.model(pixel_values=pixels.to(self.device), **flags).last_hidden_state
        return (states.mean(1) if states.ndim == 3 else states.mean((2, 3))).cpu().numpy()


def follow(pictures: list[list[Sighting]]) -> list[Sighting]:
    """Link each face to the one that was last seen at its place and size, and give the track that shows the most.

    The largest face of each picture would change person whenever the camera does.
    """
    tracks: list[list[Sighting]] = []
    for sightings in pictures:
        free = list(tracks)
        for face in sorted(sightings, key=lambda face: -face.side):
            track = min(free, key=lambda track: _distance(track[-1], face), default=None)
            if track is not None and _distance(track[-1], face) < 1:
                free.remove(track)
                track.append(face)
            else:
                tracks.append([face])
    return max(tracks, key=lambda track: sum(face.side for face in track), default=[])


def _distance(one: Sighting, other: Sighting) -> float:
    """Measure how far a face has moved, in its own widths, and how much it has grown or shrunk."""
    return float(np.linalg.norm(one.centre - other.centre) / one.side + abs(np.log(one.side / other.side)))
