"""The works that the methods text may cite, by the words that cite them."""

REFERENCES = {
    "Apley and Zhu 2020": "Apley DW, Zhu J (2020). Visualizing the effects of predictor variables in black box "
    "supervised learning models. Journal of the Royal Statistical Society B 82:1059–1086.",
    "Benjamini and Hochberg 1995": "Benjamini Y, Hochberg Y (1995). Controlling the false discovery rate: a practical "
    "and powerful approach to multiple testing. Journal of the Royal Statistical Society B 57:289–300.",
    "Candia and Tsang 2019": "Candia J, Tsang JS (2019). eNetXplorer: an R package for the quantitative exploration "
    "of elastic net families for generalized linear models. BMC Bioinformatics 20:189.",
    "Desikan et al. 2006": "Desikan RS, Ségonne F, Fischl B, et al. (2006). An automated labeling system for "
    "subdividing the human cerebral cortex on MRI scans into gyral based regions of interest. NeuroImage 31:968–980.",
    "Destrieux et al. 2010": "Destrieux C, Fischl B, Dale A, Halgren E (2010). Automatic parcellation of human "
    "cortical gyri and sulci using standard anatomical nomenclature. NeuroImage 53:1–15.",
    "Fischl et al. 2002": "Fischl B, Salat DH, Busa E, et al. (2002). Whole brain segmentation. Neuron 33:341–355.",
    "Friedman and Popescu 2008": "Friedman JH, Popescu BE (2008). Predictive learning via rule ensembles. Annals of "
    "Applied Statistics 2:916–954.",
    "Haufe et al. 2014": "Haufe S, Meinecke F, Görgen K, Dähne S, Haynes JD, Blankertz B, Bießmann F (2014). On the "
    "interpretation of weight vectors of linear models in multivariate neuroimaging. NeuroImage 87:96–110.",
    "Klein and Tourville 2012": "Klein A, Tourville J (2012). 101 labeled brain images and a consistent human cortical "
    "labeling protocol. Frontiers in Neuroscience 6:171.",
    "Lundberg and Lee 2017": "Lundberg SM, Lee SI (2017). A unified approach to interpreting model predictions. "
    "Advances in Neural Information Processing Systems.",
    "Pat et al. 2023": "Pat N, Wang Y, Bartonicek A, Candia J, Stringaris A (2023). Explainable machine learning "
    "approach to predict and explain the relationship between task-based fMRI and individual differences in "
    "cognition. Cerebral Cortex 33:2682–2703. doi:10.1093/cercor/bhac235",
    "Smith and Nichols 2009": "Smith SM, Nichols TE (2009). Threshold-free cluster enhancement: addressing problems "
    "of smoothing, threshold dependence and localisation in cluster inference. NeuroImage 44:83–98.",
    "Winkler et al. 2014": "Winkler AM, Ridgway GR, Webster MA, Smith SM, Nichols TE (2014). Permutation inference "
    "for the general linear model. NeuroImage 92:381–397.",
    "Zhao et al.": "Zhao W, Palmer CE, Thompson W, Jernigan TL, Dale AM, Fan CC. The Bayesian polyvertex score "
    "(PVS-B): a whole-brain phenotypic prediction framework for neuroimaging studies.",
}


def cited_in(text: str) -> list[str]:
    """The references of the works that a text cites."""
    return [reference for citation, reference in REFERENCES.items() if citation in text]
