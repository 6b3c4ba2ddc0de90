from ._augment import augment as augment
from ._combine import combine as combine
from ._genes import dispersions as dispersions
from ._genes import filter_genes as filter_genes
from ._genes import select_genes as select_genes
from ._genes import technical_variance as technical_variance
from ._normalize import size_factors as size_factors
from ._normalize import transform as transform
