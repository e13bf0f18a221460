"""The bundled regions in words."""

from neuropvs.anatomy.regions import region_of_column

_SIDE_OF_PREFIX = {"lh_": "left", "rh_": "right", "Left-": "left", "Right-": "right"}
_DESTRIEUX = {
    "G_and_S_frontomargin": "frontomarginal gyrus and sulcus",
    "G_and_S_occipital_inf": "inferior occipital gyrus and sulcus",
    "G_and_S_paracentral": "paracentral lobule and sulcus",
    "G_and_S_subcentral": "subcentral gyrus and sulci",
    "G_and_S_transv_frontopol": "transverse frontopolar gyri and sulci",
    "G_and_S_cingul-Ant": "anterior cingulate gyrus and sulcus",
    "G_and_S_cingul-Mid-Ant": "anterior midcingulate gyrus and sulcus",
    "G_and_S_cingul-Mid-Post": "posterior midcingulate gyrus and sulcus",
    "G_cingul-Post-dorsal": "dorsal posterior cingulate gyrus",
    "G_cingul-Post-ventral": "ventral posterior cingulate gyrus",
    "G_cuneus": "cuneus",
    "G_front_inf-Opercular": "opercular inferior frontal gyrus",
    "G_front_inf-Orbital": "orbital inferior frontal gyrus",
    "G_front_inf-Triangul": "triangular inferior frontal gyrus",
    "G_front_middle": "middle frontal gyrus",
    "G_front_sup": "superior frontal gyrus",
    "G_Ins_lg_and_S_cent_ins": "long insular gyrus and central insular sulcus",
    "G_insular_short": "short insular gyri",
    "G_occipital_middle": "middle occipital gyrus",
    "G_occipital_sup": "superior occipital gyrus",
    "G_oc-temp_lat-fusifor": "fusiform gyrus",
    "G_oc-temp_med-Lingual": "lingual gyrus",
    "G_oc-temp_med-Parahip": "parahippocampal gyrus",
    "G_orbital": "orbital gyri",
    "G_pariet_inf-Angular": "angular gyrus",
    "G_pariet_inf-Supramar": "supramarginal gyrus",
    "G_parietal_sup": "superior parietal lobule",
    "G_postcentral": "postcentral gyrus",
    "G_precentral": "precentral gyrus",
    "G_precuneus": "precuneus",
    "G_rectus": "gyrus rectus",
    "G_subcallosal": "subcallosal gyrus",
    "G_temp_sup-G_T_transv": "Heschl's gyrus",
    "G_temp_sup-Lateral": "lateral superior temporal gyrus",
    "G_temp_sup-Plan_polar": "planum polare",
    "G_temp_sup-Plan_tempo": "planum temporale",
    "G_temporal_inf": "inferior temporal gyrus",
    "G_temporal_middle": "middle temporal gyrus",
    "Lat_Fis-ant-Horizont": "horizontal ramus of the lateral sulcus",
    "Lat_Fis-ant-Vertical": "vertical ramus of the lateral sulcus",
    "Lat_Fis-post": "posterior ramus of the lateral sulcus",
    "Pole_occipital": "occipital pole",
    "Pole_temporal": "temporal pole",
    "S_calcarine": "calcarine sulcus",
    "S_central": "central sulcus",
    "S_cingul-Marginalis": "marginal branch of the cingulate sulcus",
    "S_circular_insula_ant": "anterior circular sulcus of the insula",
    "S_circular_insula_inf": "inferior circular sulcus of the insula",
    "S_circular_insula_sup": "superior circular sulcus of the insula",
    "S_collat_transv_ant": "anterior transverse collateral sulcus",
    "S_collat_transv_post": "posterior transverse collateral sulcus",
    "S_front_inf": "inferior frontal sulcus",
    "S_front_middle": "middle frontal sulcus",
    "S_front_sup": "superior frontal sulcus",
    "S_interm_prim-Jensen": "intermediate sulcus of Jensen",
    "S_intrapariet_and_P_trans": "intraparietal and transverse parietal sulci",
    "S_oc_middle_and_Lunatus": "middle occipital and lunate sulci",
    "S_oc_sup_and_transversal": "superior and transverse occipital sulci",
    "S_occipital_ant": "anterior occipital sulcus",
    "S_oc-temp_lat": "lateral occipitotemporal sulcus",
    "S_oc-temp_med_and_Lingual": "collateral and lingual sulci",
    "S_orbital_lateral": "lateral orbital sulcus",
    "S_orbital_med-olfact": "olfactory sulcus",
    "S_orbital-H_Shaped": "H-shaped orbital sulci",
    "S_parieto_occipital": "parieto-occipital sulcus",
    "S_pericallosal": "pericallosal sulcus",
    "S_postcentral": "postcentral sulcus",
    "S_precentral-inf-part": "inferior precentral sulcus",
    "S_precentral-sup-part": "superior precentral sulcus",
    "S_suborbital": "suborbital sulcus",
    "S_subparietal": "subparietal sulcus",
    "S_temporal_inf": "inferior temporal sulcus",
    "S_temporal_sup": "superior temporal sulcus",
    "S_temporal_transverse": "transverse temporal sulcus",
}
_DESIKAN = {
    "bankssts": "banks of the superior temporal sulcus",
    "caudalanteriorcingulate": "caudal anterior cingulate cortex",
    "caudalmiddlefrontal": "caudal middle frontal gyrus",
    "cuneus": "cuneus",
    "entorhinal": "entorhinal cortex",
    "fusiform": "fusiform gyrus",
    "inferiorparietal": "inferior parietal cortex",
    "inferiortemporal": "inferior temporal gyrus",
    "isthmuscingulate": "isthmus of the cingulate cortex",
    "lateraloccipital": "lateral occipital cortex",
    "lateralorbitofrontal": "lateral orbitofrontal cortex",
    "lingual": "lingual gyrus",
    "medialorbitofrontal": "medial orbitofrontal cortex",
    "middletemporal": "middle temporal gyrus",
    "parahippocampal": "parahippocampal gyrus",
    "paracentral": "paracentral lobule",
    "parsopercularis": "pars opercularis",
    "parsorbitalis": "pars orbitalis",
    "parstriangularis": "pars triangularis",
    "pericalcarine": "pericalcarine cortex",
    "postcentral": "postcentral gyrus",
    "posteriorcingulate": "posterior cingulate cortex",
    "precentral": "precentral gyrus",
    "precuneus": "precuneus",
    "rostralanteriorcingulate": "rostral anterior cingulate cortex",
    "rostralmiddlefrontal": "rostral middle frontal gyrus",
    "superiorfrontal": "superior frontal gyrus",
    "superiorparietal": "superior parietal cortex",
    "superiortemporal": "superior temporal gyrus",
    "supramarginal": "supramarginal gyrus",
    "frontalpole": "frontal pole",
    "temporalpole": "temporal pole",
    "transversetemporal": "transverse temporal cortex",
    "insula": "insula",
}
_ASEG = {
    "Brain-Stem": "brainstem",
    "Cerebellum-Cortex": "cerebellar cortex",
    "Thalamus": "thalamus",
    "Caudate": "caudate nucleus",
    "Putamen": "putamen",
    "Pallidum": "pallidum",
    "Hippocampus": "hippocampus",
    "Amygdala": "amygdala",
    "Accumbens-area": "nucleus accumbens",
    "VentralDC": "ventral diencephalon",
}
_WORDS = _DESTRIEUX | _DESIKAN | _ASEG


def region_label(name: str) -> str:
    """Say a region's name in words.

    Parameters
    ----------
    name : str
        A Destrieux, Desikan-Killiany or ASEG region, in any spelling that `region_of_column` knows.

    Returns
    -------
    str
        Such as ``right precuneus`` for ``rh_G_precuneus``. Any other name comes back as it is.

    Examples
    --------
    >>> from neuropvs.anatomy import region_label
    >>> region_label("lh_G_temp_sup-G_T_transv")
    "left Heschl's gyrus"
    """
    region = region_of_column(name)
    if region is None:
        return name
    for prefix, side in _SIDE_OF_PREFIX.items():
        if region.startswith(prefix):
            return f"{side} {_WORDS[region.removeprefix(prefix)]}"
    return _WORDS[region]
