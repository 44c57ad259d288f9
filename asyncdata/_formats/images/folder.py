"""`image_folder`."""

from __future__ import annotations

import os
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

from asyncdata._base.text import short_hash
from asyncdata._dataset.dataset import Dataset
from asyncdata._formats.file_lists import NamesFiles
from asyncdata._formats.format import StorageOptions
from asyncdata._formats.images.reading import folder_options
from asyncdata._ops.indexed import Indexed
from asyncdata._plan.identity import setting
from asyncdata._plan.node import plan_node
from asyncdata._storage.folders import everything_in
from asyncdata._storage.paths import Path, as_patterns
from asyncdata._storage.stores import Storage
from asyncdata._storage.urls import is_http, is_url, shown

_SUFFIXES = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")


@plan_node
class ImageFolder(NamesFiles, Indexed):
    kind = "image_folder"
    files: tuple[str, ...]
    classes: tuple[str, ...]
    ends: tuple[int, ...]  # For each class, the index after its last file.
    storage: Storage
    sizes: str | None = None  # On a store, a hash of the files' sizes.
    e_tags: str | None = None  # And of their ETags, for a cache's key. A copy may have others.
    _known: dict[str, str] = setting(default_factory=dict, init=False)

    @property
    def paths(self) -> Sequence[str]:
        return self.files

    def cardinality(self) -> int:
        return len(self.files)

    def between(self, start: int, stop: int) -> list[Any]:
        return list(map(self._element, range(len(self.files))[start:stop]))

    def at(self, indices: list[int]) -> list[Any]:
        return list(map(self._element, indices))

    def _element(self, index: int) -> dict[str, Any]:
        label = bisect_right(self.ends, index)
        return {"path": self.files[index], "label": label, "class_name": self.classes[label]}

    def outline(self) -> dict[str, Any]:
        classes = f"{len(self.classes)} classes, {short_hash((self.classes, self.ends))}"
        sizes = {} if self.sizes is None else {"sizes": self.sizes}
        return {**NamesFiles.outline(self), "classes": classes, **sizes}


def _is_image(path: str) -> bool:
    return path.lower().endswith(_SUFFIXES)


def _local_images(folder: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    """It follows links, except those that lead back up."""
    if (real := os.path.realpath(folder)) in above:
        return
    with os.scandir(folder) as listed:
        entries = list(listed)
    for entry in entries:
        if entry.is_dir():
            yield from _local_images(entry.path, (*above, real))
        elif _is_image(entry.name):
            yield entry.path


def _local(root: str, storage: Storage) -> ImageFolder:
    with os.scandir(root) as listed:
        folders = [entry for entry in listed if entry.is_dir()]
    above = (os.path.realpath(root),)
    images = {each.name: list(_local_images(each.path, above)) for each in folders}
    return ImageFolder(*_in_order(root, images, os.sep), storage)


def _remote(url: str, storage: Storage) -> ImageFolder:
    root, entries = everything_in(url, storage)
    images: dict[str, list[str]] = {}
    for entry in entries:
        name, slash, _ = entry.path.removeprefix(root).partition("/")
        if slash:
            images.setdefault(name, []).extend([entry.path] * _is_image(entry.path))
    files, classes, ends = _in_order(url, images, "/")
    by_path = {entry.path: entry for entry in entries}
    sizes = short_hash([by_path[file].size for file in files])
    e_tags = short_hash([by_path[file].e_tag for file in files])
    folder_options[root] = storage
    return ImageFolder(files, classes, ends, storage, sizes, e_tags)


def _in_order(
    root: str, images: dict[str, list[str]], separator: str
) -> tuple[tuple[str, ...], tuple[str, ...], tuple[int, ...]]:
    """The files, the classes and their ends. Files go by class, then by folder, then by name."""
    # A hidden folder without images is some tool's, such as .ipynb_checkpoints.
    classes = tuple(sorted(name for name in images if images[name] or not name.startswith(".")))
    if not classes:
        raise FileNotFoundError(f"{root!r} has no subfolders: it needs one for each class")
    if empty := [name for name in classes if not images[name]]:
        raise FileNotFoundError(
            f"in {root!r}, each subfolder is a class, but {empty[:5]} hold no file that ends in "
            f"{', '.join(_SUFFIXES)}"
        )
    groups = [sorted(images[name], key=lambda file: file.rpartition(separator)) for name in classes]
    files = tuple(file for group in groups for file in group)
    return files, classes, tuple(accumulate(map(len, groups)))


def image_folder(path: Path, *, storage_options: StorageOptions = None) -> Dataset[dict[str, Any]]:
    """`{"path", "label", "class_name"}` for the images in a folder's subfolders, with random access.

    Each subfolder is a class, and labels and order are those of torchvision's `ImageFolder`. The
    folder is listed now, also on a store, and all the names are held. `decode_image` reads those
    paths with the same `storage_options`.

    >>> Path("pets/cat").mkdir(parents=True)
    >>> Path("pets/cat/tom.jpg").touch()
    >>> list(ad.image_folder("pets"))
    [{'path': 'pets/cat/tom.jpg', 'label': 0, 'class_name': 'cat'}]
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a folder, not {type(path).__name__}")
    storage = Storage(storage_options)
    [root] = as_patterns(path, storage)
    if is_http(root):
        raise ValueError(f"{shown(root)} cannot be listed: use a URL like s3://, gs:// or az://")
    return Dataset(_remote(root, storage) if is_url(root) else _local(root, storage))
