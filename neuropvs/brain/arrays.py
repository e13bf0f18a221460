"""A Space as plain arrays, for storing in an .npz file without pickle."""

import json
from collections.abc import Mapping

import numpy as np

from neuropvs.brain.space import Edges, Part, Regions, Space, Surface, Voxels


def _describe_part(part: Part) -> dict[str, object]:
    if isinstance(part, Surface):
        return {"kind": "surface", "structure": part.structure, "n_vertices": int(part.n_vertices)}
    if isinstance(part, Voxels):
        return {
            "kind": "voxels",
            "structure": part.structure,
            "shape": [int(length) for length in part.shape],
            "affine": part.affine.tolist(),
            "code": part.code,
        }
    if isinstance(part, Edges):
        return {"kind": "edges", "n_nodes": int(part.n_nodes), "names": part.names}
    return {"kind": "regions", "names": part.names}


def space_to_arrays(space: Space) -> dict[str, np.ndarray]:
    """The arrays `space` (JSON text), `space_kept` and `space_part<i>` (a part's vertices, voxels or parcels)."""
    description = {
        "format": space.format,
        "name": space.name,
        "mesh": space.mesh,
        "parts": [_describe_part(part) for part in space.parts],
    }
    if space.cohort:
        description["cohort"] = space.cohort
    if space.edge_values:
        description["edge_values"] = space.edge_values
    arrays = {"space": np.array(json.dumps(description))}
    if space.kept is not None:
        arrays["space_kept"] = space.kept.astype(np.int32)
    for number, part in enumerate(space.parts):
        if isinstance(part, Surface) and part.vertices is not None:
            arrays[f"space_part{number}"] = part.vertices
        elif isinstance(part, Voxels) and part.voxels is not None:
            arrays[f"space_part{number}"] = part.voxels
        elif isinstance(part, Edges) and part.parcels is not None:
            arrays[f"space_part{number}"] = np.frombuffer(part.parcels.encode(), np.uint8)
    return arrays


def space_from_arrays(arrays: Mapping[str, np.ndarray]) -> Space:
    """The Space that `space_to_arrays` stored. Other arrays are ignored."""
    description = json.loads(str(arrays["space"]))
    parts: list[Part] = []
    for number, fields in enumerate(description["parts"]):
        listed_elements = arrays.get(f"space_part{number}")
        if fields["kind"] == "surface":
            parts.append(Surface(fields["structure"], fields["n_vertices"], vertices=listed_elements))
        elif fields["kind"] == "voxels":
            grid = Voxels(
                shape=tuple(fields["shape"]),
                affine=np.array(fields["affine"]),
                voxels=listed_elements,
                structure=fields["structure"],
                code=fields["code"],
            )
            parts.append(grid)
        elif fields["kind"] == "edges":
            names = None if fields["names"] is None else tuple(fields["names"])
            parcels = None if listed_elements is None else listed_elements.tobytes().decode()
            parts.append(Edges(fields["n_nodes"], names, parcels))
        else:
            parts.append(Regions(tuple(fields["names"])))
    return Space(
        tuple(parts),
        description["format"],
        name=description["name"],
        mesh=description["mesh"],
        kept=arrays.get("space_kept"),
        cohort=description.get("cohort"),
        edge_values=description.get("edge_values"),
    )
