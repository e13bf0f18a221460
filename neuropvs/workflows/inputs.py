"""The files that a run's options name, for the record of what its results were made from."""

from neuropvs.cohort.map_sources import HeldMap
from neuropvs.cohort.selection import locate
from neuropvs.formats.label_tables import label_table_beside
from neuropvs.formats.provenance import checksum
from neuropvs.runtime.files import fingerprint
from neuropvs.workflows.options import Options


def method_files(options: Options) -> list[str]:
    """Atlases with their tables of names, outside maps, and models. A bundled atlas has no file of the user's."""
    methods = options.methods
    atlases = [path for path in (locate(name, options.input) for name in methods.atlas) if path.is_file()]
    others = [*methods.compare_map, *methods.model, *filter(None, [methods.factor_model])]
    paths = [
        *atlases,
        *filter(None, map(label_table_beside, atlases)),
        *(locate(path, options.input) for path in others),
    ]
    return list(map(str, paths))


def model_fingerprint(options: Options) -> str | None:
    """Text that changes with the content of the run's model or weight map. None if it has neither."""
    if options.supplied_model:
        return options.supplied_model.fingerprint()
    if options.supplied_weights:
        return fingerprint([HeldMap("", image).digest for image in options.supplied_weights])
    checksums = [checksum(path) for path in options.model_paths]
    if len(checksums) > 1:
        return fingerprint(sorted(map(str, checksums)))
    return next(iter(checksums), None)
