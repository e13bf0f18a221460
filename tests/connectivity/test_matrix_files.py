"""Matrices as people save them, and the cohorts that are made of them."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nibabel import cifti2
from scipy import io, sparse

import neuropvs
from neuropvs import load_cohort, read_map
from neuropvs.anatomy import node_atlas
from neuropvs.errors import DataError, UsageError

N_NODES = 12
NAMES = ["NA", "left pole", *(f"parcel{number}" for number in range(N_NODES - 2))]
UPPER = np.triu_indices(N_NODES, 1)


def correlations(seed):
    return np.corrcoef(np.random.default_rng(seed).normal(size=(N_NODES, 60))).astype(np.float32)


def counts(seed):
    rng = np.random.default_rng(seed)
    triangle = np.triu(rng.choice([0, 0, 0, 1, 2, 3, 40, 999], size=(N_NODES, N_NODES)), 1)
    return triangle + triangle.T


def named(matrix, names=NAMES):
    return pd.DataFrame(matrix, index=names, columns=names)


def with_diagonal(matrix, value):
    return np.where(np.eye(N_NODES), value, matrix)


def people(make, n=20):
    return {f"sub-{number:02d}": make(number) for number in range(n)}


LABELS = [str(1000 + 3 * number) for number in range(N_NODES)]
WAYS_TO_SAVE = {
    "xcpd.tsv": (NAMES, lambda m, path: named(m).to_csv(path, sep="\t", index_label="Node", na_rep="n/a")),
    "pandas.csv": (NAMES, lambda m, path: named(m).to_csv(path)),
    "header_only.csv": (NAMES, lambda m, path: named(m).to_csv(path, index=False)),
    "rows_only.csv": (NAMES, lambda m, path: named(m).to_csv(path, header=False)),
    "r.txt": (NAMES, lambda m, path: named(m).to_csv(path, sep=" ", index_label=False, quoting=2)),
    "excel.csv": (NAMES, lambda m, path: named(m).to_csv(path, sep=";", decimal=",", encoding="utf-8-sig")),
    "other_column_order.tsv": (NAMES, lambda m, path: named(m)[NAMES[::-1]].to_csv(path, sep="\t")),
    "label_numbers.csv": (LABELS, lambda m, path: named(m, LABELS).to_csv(path)),
    "numbered.csv": (None, lambda m, path: pd.DataFrame(m).to_csv(path, lineterminator="\r\n")),
    "numbered_header.csv": (None, lambda m, path: pd.DataFrame(m).to_csv(path, index=False)),
    "aligned.txt": (None, lambda m, path: np.savetxt(path, with_diagonal(m, np.inf), fmt="%15.9f", header="a remark")),
    "trailing.csv": (None, lambda m, path: np.savetxt(path, m, delimiter=",", newline=",\n")),
    "blank_diagonal.csv": (
        None,
        lambda m, path: pd.DataFrame(with_diagonal(m, np.nan)).to_csv(path, header=False, index=False),
    ),
    "blank_upper.tsv": (
        None,
        lambda m, path: (
            pd.DataFrame(m).where(np.tri(N_NODES, k=-1) > 0).to_csv(path, sep="\t", header=False, index=False)
        ),
    ),
    "blank_lower.tsv": (
        None,
        lambda m, path: pd.DataFrame(m).mask(np.tri(N_NODES) > 0).to_csv(path, sep="\t", header=False, index=False),
    ),
    "upper.npy": (None, lambda m, path: np.save(path, np.triu(m))),
    "lower.npy": (None, lambda m, path: np.save(path, np.tril(m, -1)[None])),
    "beside_others.mat": (None, lambda m, path: io.savemat(path, {"tr": 2.0, "series": np.ones((30, 12)), "fc": m})),
    "sparse.mat": (None, lambda m, path: io.savemat(path, {"fc": sparse.csc_array(m.astype(float))})),
}


@pytest.mark.parametrize("make", [correlations, counts])
@pytest.mark.parametrize("name", WAYS_TO_SAVE)
def test_each_way_of_saving_gives_each_edge_once(tmp_path, name, make):
    names, save = WAYS_TO_SAVE[name]
    matrix = make(0)
    save(matrix, tmp_path / name)
    edges = read_map(tmp_path / name)
    np.testing.assert_allclose(edges.values, matrix[UPPER], atol=1e-7)
    assert edges.space.network.names == (names and tuple(names))

    (written,) = neuropvs.write_map(edges, tmp_path / f"again_{name}")
    assert read_map(written).space == edges.space
    np.testing.assert_array_equal(read_map(written).values, edges.values)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.random.default_rng(0).normal(size=(40, 12)), "40 rows and 12 columns.*time series"),
        (np.random.default_rng(0).normal(size=(12, 12)), "not symmetric.*node1 to node2"),
        (np.zeros((2001, 2001), np.uint8), "2,001 nodes.*3 to 2,000"),
        (np.ones((3, 12, 12)), "not one square matrix"),
    ],
)
def test_what_is_no_matrix_is_refused(tmp_path, array, message):
    np.save(tmp_path / "matrix.npy", array)
    with pytest.raises(DataError, match=f"matrix.npy .*{message}"):
        read_map(tmp_path / "matrix.npy")


def test_a_matlab_file_of_several_matrices_needs_a_name(tmp_path):
    io.savemat(tmp_path / "two.mat", {"r": correlations(0), "p": correlations(1)})
    with pytest.raises(DataError, match="--map-name"):
        read_map(tmp_path / "two.mat")
    np.testing.assert_array_equal(read_map(tmp_path / "two.mat", "p").values, correlations(1)[UPPER])


def test_workbench_reads_what_is_made_of_its_own_pconn(tmp_path, workbench):
    cortex = cifti2.BrainModelAxis.from_surface(np.arange(N_NODES), N_NODES, "CortexLeft")
    parcels = cifti2.ParcelsAxis.from_brain_models([(name, cortex[[node]]) for node, name in enumerate(NAMES)])
    series = np.random.default_rng(0).normal(size=(50, N_NODES)).astype(np.float32)
    nib.save(nib.Cifti2Image(series, (cifti2.SeriesAxis(0, 1, 50), parcels)), tmp_path / "in.ptseries.nii")
    workbench("-cifti-correlation", tmp_path / "in.ptseries.nii", tmp_path / "in.pconn.nii")
    edges = read_map(tmp_path / "in.pconn.nii")
    np.testing.assert_allclose(edges.values, np.corrcoef(series.T)[UPPER], atol=1e-6)
    assert edges.space.node_names == NAMES

    (written,) = neuropvs.write_map(edges, tmp_path / "out.pconn.nii")
    description = workbench("-file-information", written)
    assert "CIFTI - Parcel" in description and "left pole" in description and "WARNING" not in description
    workbench("-cifti-convert", "-to-text", written, tmp_path / "out.txt")
    np.testing.assert_allclose(
        np.loadtxt(tmp_path / "out.txt"), with_diagonal(np.corrcoef(series.T), np.nan), atol=1e-5
    )
    assert nib.load(written).header.get_axis(1) == parcels
    assert neuropvs.formats.from_image(nib.load(written)).space == edges.space


def test_nodes_are_matched_by_name_and_a_lacking_one_is_a_gap():
    rng = np.random.default_rng(0)
    matrices = people(lambda seed: named(correlations(seed)))
    for participant, matrix in matrices.items():
        order = rng.permutation(NAMES)
        matrices[participant] = matrix.loc[order, order]
    matrices["sub-00"] = matrices["sub-00"].drop(index="parcel3", columns="parcel3")
    matrices["sub-01"].loc["parcel3"] = 0  # as nilearn leaves a node with no signal
    matrices["sub-01"]["parcel3"] = 0
    cohort = load_cohort(matrices)

    places = [NAMES.index(name) for name in cohort.space.node_names]
    first, second = np.array(places)[cohort.space.edge_nodes.T]
    expected = np.array([correlations(seed)[first, second] for seed in range(20)])
    is_gap = (first == NAMES.index("parcel3")) | (second == NAMES.index("parcel3"))
    expected[:2, is_gap] = expected[2:, is_gap].mean(axis=0)
    assert cohort.data.shape == (20, 66)
    np.testing.assert_allclose(cohort.data, expected, atol=1e-6)
    np.testing.assert_allclose(cohort.checks["coverage"][:3], [55 / 66, 55 / 66, 1])


@pytest.mark.parametrize(
    ("make", "edge_values"),
    [
        (correlations, "r"),
        (lambda seed: (correlations(seed) + 1) / 2, "r"),
        (lambda seed: 4 * correlations(seed), "z"),
        (lambda seed: 100 * correlations(seed), "other"),
        (counts, "other"),
        (lambda seed: counts(seed) / 999, "other"),
        (lambda seed: counts(seed) > 0, "other"),
    ],
)
def test_a_cohort_says_what_its_values_are_and_keeps_them(make, edge_values):
    cohort = load_cohort(people(make))
    assert cohort.space.edge_values == edge_values
    expected = np.array([make(seed)[UPPER] for seed in range(20)], np.float32)
    np.testing.assert_array_equal(cohort.data, expected[:, cohort.space.positions])
    assert cohort.space.size > 55
    np.testing.assert_allclose(cohort.global_covariate, expected.mean(axis=1), atol=1e-5, rtol=1e-5)
    assert load_cohort(people(make), stat="strength").space.edge_values == "other"


def test_a_brain_map_says_itself_what_its_values_are():
    in_z = load_cohort(people(correlations), stat="z")
    maps = people(lambda row: neuropvs.BrainMap(in_z.data[row], in_z.space))
    assert load_cohort(maps).space.edge_values == "z"


def test_a_missing_code_among_correlations_is_refused():
    def with_code(seed):
        matrix = correlations(seed)
        matrix[3] = matrix[:, 3] = -999
        return matrix

    with pytest.raises(DataError, match="has the value -999"):
        load_cohort(people(with_code))


@pytest.mark.parametrize(
    ("odd_matrix", "message"),
    [
        (named(4 * correlations(0)), "sub-07 has the value .* hold correlations"),
        (correlations(0), "sub-07 has 12 nodes with no names, where the cohort has 12 named"),
        (named(correlations(0)).iloc[:6, :6], "sub-07 has 6 named nodes"),
        (named(correlations(0), ["NA"] * 12), "sub-07 gives several nodes the same name"),
        (pd.DataFrame(np.ones((50, 12)), columns=NAMES), "sub-07 has 50 rows.*time series"),
    ],
)
def test_an_odd_matrix_is_named(odd_matrix, message):
    matrices = people(lambda seed: named(correlations(seed)))
    with pytest.raises(DataError, match=message):
        load_cohort(matrices | {"sub-07": odd_matrix})


def test_a_second_scan_shares_a_fold_and_an_empty_matrix_is_left_out():
    matrices = people(correlations, n=40)
    matrices["sub-39"] = matrices["sub-00"] + 0.1 * correlations(100)
    matrices["sub-38"] = np.eye(N_NODES)
    cohort = load_cohort(matrices)
    assert cohort.exclusions.to_numpy().tolist() == [["sub-38", "empty map"]]
    assert cohort.families[0] == cohort.families[-1] and len(set(cohort.families)) == 38


@pytest.mark.parametrize("option", [{"smooth": 4}, {"mesh": "fsaverage5"}, {"resample": "fsaverage5"}, {"stat": "t"}])
def test_options_for_images_are_refused(option):
    with pytest.raises(UsageError, match="connectivity"):
        load_cohort(people(correlations), **option)


def test_a_node_mean_leaves_out_the_diagonal_and_gaps():
    cohort = load_cohort(people(correlations))
    values = cohort.data[0].copy()
    values[0] = np.nan
    matrix = neuropvs.BrainMap(values, cohort.space).to_matrix()
    np.testing.assert_allclose(node_atlas(cohort.space).means(values), matrix.mean(), atol=1e-6)


def test_the_matlab_files_of_abide_equal_its_numpy_ones(real_data):
    from_matlab = read_map(real_data / "abide/matlab/50003_ho_correlation.mat")
    from_numpy = read_map(real_data / "abide/connectivity/Pitt_0050003.npy")
    assert from_matlab.space == from_numpy.space
    np.testing.assert_allclose(from_matlab.values, from_numpy.values, atol=1e-6)
