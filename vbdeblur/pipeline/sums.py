"""The covariance of sums over the zones of one plane or volume: each object, and the ring of background round it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from vbdeblur.core.arrays import Array, Region
from vbdeblur.core.threads import thread_map

RING = 1.5, 7  # pixels from an object: where its background starts, and where it ends
PROBES = 8  # a power of 2
NEIGHBOURS = 20  # of an object, whose functions it avoids, the nearest first


def zones_of(labels: Array) -> tuple[Array, Array]:
    """The labels in use, and a map in which the i-th is zone 2i + 2, its ring 2i + 3, and the rest 0."""
    labels = labels.astype(np.int64)
    if labels.max() <= 4 * labels.size:  # counting is many times as fast as sorting
        used = np.bincount(labels.ravel()) > 0
        used[0] = False
        names, zones = np.flatnonzero(used), (2 * used.cumsum()).take(labels)
    else:
        names = np.unique(labels[labels > 0])
        zones = 2 * np.searchsorted(names, labels, "right")
    if len(names) and not zones.all():
        distances, nearest = ndimage.distance_transform_edt(zones == 0, return_indices=True)
        ring = (distances > RING[0]) & (distances <= RING[1])
        zones[ring] = zones[*nearest[:, ring]] + 1
    return names, zones


def quadratic_forms(zones: Array, core: Region, count: int, times: Callable[[Array], Array]) -> Array:
    """The `core`'s share of each object's 2 × 2 covariance with its ring. `times` multiplies an image by the pixels'.

    A sum's variance is mᵀC m, for its mask m. All the masks are multiplied at once, with signs from Walsh's functions.
    Neighbours have different functions, so what they add to each other cancels over the probes.
    """
    objects = zones // 2
    walsh = 1 - 2 * (np.bitwise_count(np.arange(PROBES)[:, None] & _colours(objects, count)) % 2).astype(np.float32)
    walsh *= np.random.default_rng(0).choice(np.array([-1, 1], np.float32), count + 1)  # so that far ones add no bias
    inside, forms = zones[core].ravel(), np.zeros((count, 2, 2))
    for kind in range(1 + bool((zones % 2).any())):
        mask = (zones > 0) & (zones % 2 == kind)

        def probe(signs: Array, mask: Array = mask) -> Array:
            product = times(signs.take(objects) * mask)[core]
            return np.bincount(inside, product.ravel(), 2 * count + 2).reshape(-1, 2) * signs[:, None]

        forms[:, :, kind] = np.mean(thread_map(probe, walsh[: 1 << max(count - 1, 0).bit_length()]), 0)[1:]
    return forms


def _colours(objects: Array, count: int) -> Array:
    """Which function each gets: the one that its nearest neighbours use least."""
    if count <= PROBES:
        return np.append(0, np.arange(count))
    from scipy.spatial import KDTree  # slow to import

    flat, sizes = objects.ravel(), np.bincount(objects.ravel(), minlength=count + 1)
    places = np.indices(objects.shape, np.float32)
    centres = np.column_stack([np.bincount(flat, axis.ravel(), count + 1) / sizes.clip(1) for axis in places])[1:]
    colours = np.full(count, -1)
    for index, near in enumerate(KDTree(centres).query(centres, min(NEIGHBOURS, count))[1].tolist()):
        free = list(range(PROBES))
        for colour in colours[near].tolist():
            if colour in free and len(free) > 1:
                free.remove(colour)
        colours[index] = free[0]
    return np.append(0, colours)
