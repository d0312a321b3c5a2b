"""Every built-in part, by its section and its kind. The first kind of a section is its default.

A part is named and not imported, so an experiment loads only the parts that it uses.
"""

from collections.abc import Iterator, Mapping
from pkgutil import resolve_name
from typing import Any

from mpifed.experiment.fields import Section

PARTS = {
    "data": {
        "synthetic": "mpifed.data.readers.synthetic:Synthetic",
        "quadratic": "mpifed.data.readers.quadratic:Quadratic",
        "mnist": "mpifed.data.readers.mnist:Mnist",
        "fashion_mnist": "mpifed.data.readers.mnist:FashionMnist",
        "emnist": "mpifed.data.readers.mnist:Emnist",
        "cifar10": "mpifed.data.readers.cifar:Cifar10",
        "cifar100": "mpifed.data.readers.cifar:Cifar100",
        "npz": "mpifed.data.readers.npz:Npz",
        "leaf": "mpifed.data.readers.leaf:Leaf",
        "tff": "mpifed.data.readers.tff:Tff",
        "csv": "mpifed.data.readers.csv:Csv",
        "excel": "mpifed.data.readers.excel:Excel",
        "jsonl": "mpifed.data.readers.json_lines:JsonLines",
        "parquet": "mpifed.data.readers.parquet:Parquet",
        "arrow": "mpifed.data.readers.arrow:Arrow",
        "libsvm": "mpifed.data.readers.libsvm:Libsvm",
        "text": "mpifed.data.readers.text:PlainText",
        "image_folder": "mpifed.data.readers.image_folder:ImageFolder",
        "python": "mpifed.data.readers.factory:DataFactory",
    },
    "partition": {
        "natural": "mpifed.data.partitions.natural:Natural",
        "iid": "mpifed.data.partitions.iid:Iid",
        "dirichlet": "mpifed.data.partitions.dirichlet:Dirichlet",
        "labels": "mpifed.data.partitions.few_labels:FewLabels",
        "quantity": "mpifed.data.partitions.quantity:QuantitySkew",
    },
    "model": {
        "linear": "mpifed.models.networks.linear:Linear",
        "mlp": "mpifed.models.networks.mlp:Mlp",
        "lenet": "mpifed.models.networks.lenet:LeNet",
        "cnn": "mpifed.models.networks.cnn:Cnn",
        "vgg11": "mpifed.models.networks.vgg11:Vgg11",
        "resnet": "mpifed.models.networks.resnet:ResNet",
        "torchvision": "mpifed.models.networks.torchvision:Torchvision",
        "lstm": "mpifed.models.networks.lstm:Lstm",
        "huggingface": "mpifed.models.networks.huggingface:HuggingFace",
        "python": "mpifed.models.networks.user:UserModel",
    },
    "algorithm": {
        "fednova": "mpifed.algorithms.methods.fednova:FedNova",
        "fedavg": "mpifed.algorithms.methods.fedavg:FedAvg",
        "fedprox": "mpifed.algorithms.methods.fedavg:FedProx",
        "scaffold": "mpifed.algorithms.methods.scaffold:Scaffold",
        "local": "mpifed.algorithms.methods.local_only:LocalOnly",
        "feddyn": "mpifed.algorithms.methods.feddyn:FedDyn",
        "pfedme": "mpifed.algorithms.methods.pfedme:PFedMe",
        "perfedavg": "mpifed.algorithms.methods.perfedavg:PerFedAvg",
        "ditto": "mpifed.algorithms.methods.ditto:Ditto",
        "fedrep": "mpifed.algorithms.methods.fedrep:FedRep",
        "fedasync": "mpifed.algorithms.methods.fedasync:FedAsync",
        "ca2fl": "mpifed.algorithms.methods.ca2fl:Ca2fl",
        "fedstale": "mpifed.algorithms.methods.fedstale:FedStale",
        "qfedavg": "mpifed.algorithms.methods.qfedavg:QFedAvg",
        "python": "mpifed.algorithms.users.user_algorithm:UserAlgorithm",
    },
    "local": {
        "sgd": "mpifed.experiment.local:Sgd",
        "adamw": "mpifed.experiment.local:AdamW",
    },
    "server": {
        "sgd": "mpifed.algorithms.server_optimizers.sgd:ServerSgd",
        "adam": "mpifed.algorithms.server_optimizers.adaptive:FedAdam",
        "yogi": "mpifed.algorithms.server_optimizers.adaptive:FedYogi",
        "adagrad": "mpifed.algorithms.server_optimizers.adaptive:FedAdagrad",
        "nesterov": "mpifed.algorithms.server_optimizers.nesterov:ServerNesterov",
        "fedexp": "mpifed.algorithms.server_optimizers.fedexp:FedExP",
    },
    "byzantine": {
        "none": "mpifed.uploads.attacks.base:NoAttack",
        "sign_flip": "mpifed.uploads.attacks.sign_flip:SignFlip",
        "label_flip": "mpifed.uploads.attacks.label_flip:LabelFlip",
        "alie": "mpifed.uploads.attacks.alie:LittleIsEnough",
        "ipm": "mpifed.uploads.attacks.ipm:InnerProductManipulation",
        "gaussian": "mpifed.uploads.attacks.gaussian:GaussianAttack",
    },
    "compression": {
        "none": "mpifed.uploads.compression.base:NoCompression",
        "sign": "mpifed.uploads.compression.sign:ScaledSign",
        "top_k": "mpifed.uploads.compression.sparse:TopK",
        "random_k": "mpifed.uploads.compression.sparse:RandomK",
        "qsgd": "mpifed.uploads.compression.qsgd:Qsgd",
        "low_rank": "mpifed.uploads.compression.low_rank:LowRank",
        "python": "mpifed.uploads.compression.user:UserCompressor",
    },
    "aggregator": {
        "mean": "mpifed.uploads.robust.trimmed_mean:PlainMean",
        "median": "mpifed.uploads.robust.trimmed_mean:CoordinateMedian",
        "trimmed_mean": "mpifed.uploads.robust.trimmed_mean:TrimmedMean",
        "krum": "mpifed.uploads.robust.krum:Krum",
        "multi_krum": "mpifed.uploads.robust.krum:MultiKrum",
        "geometric_median": "mpifed.uploads.robust.geometric_median:GeometricMedian",
        "centered_clipping": "mpifed.uploads.robust.centered_clipping:CenteredClipping",
        "python": "mpifed.uploads.robust.user:UserRule",
    },
    "topology": {
        "star": "mpifed.topologies.star:Star",
        "hierarchy": "mpifed.topologies.hierarchy.topology:Hierarchy",
        "gossip": "mpifed.topologies.gossip.topology:Gossip",
        "clusters": "mpifed.topologies.clusters.topology:Clusters",
    },
    "capacity": {
        "full": "mpifed.capacity.kinds.full:FullCapacity",
        "heterofl": "mpifed.capacity.kinds.heterofl:HeteroFl",
        "fedrolex": "mpifed.capacity.kinds.fedrolex:FedRolex",
        "dropout": "mpifed.capacity.kinds.dropout:FederatedDropout",
        "lora": "mpifed.capacity.kinds.lora:UnequalRanks",
    },
    "cohort": {
        "all": "mpifed.schedule.cohorts.everyone:Everyone",
        "uniform": "mpifed.schedule.cohorts.uniform:UniformCohort",
        "weighted": "mpifed.schedule.cohorts.weighted:WeightedCohort",
        "buffered": "mpifed.schedule.cohorts.buffered:Buffered",
        "periodic": "mpifed.schedule.cohorts.periodic:Periodic",
        "compass": "mpifed.schedule.cohorts.compass:Compass",
        "poisson": "mpifed.schedule.cohorts.poisson:PoissonCohort",
        "power_of_choice": "mpifed.schedule.cohorts.power_of_choice:PowerOfChoice",
        "python": "mpifed.schedule.cohorts.users_cohort:UsersCohort",
    },
    "work": {
        "epochs": "mpifed.schedule.work.counted:FixedEpochs",
        "steps": "mpifed.schedule.work.counted:FixedSteps",
        "proportional": "mpifed.schedule.work.proportional:Proportional",
        "deadline": "mpifed.schedule.work.timed:Deadline",
        "slowest": "mpifed.schedule.work.timed:SlowestClient",
        "scaled_batch": "mpifed.schedule.work.timed:ScaledBatch",
    },
}


def part(section: str, kind: str) -> Any:
    """Return the class of a part. It subclasses its section's base, whose constructor says what it is built from."""
    return resolve_name(PARTS[section][kind])


class Kinds(Mapping[str, type[Section]]):
    """The `Settings` class of each kind of a section. Looking one up imports its part."""

    def __init__(self, section: str) -> None:
        self._section = section

    def __getitem__(self, kind: str) -> type[Section]:
        found = part(self._section, kind)
        # A local solver is settings alone, since each engine has its own code for it.
        settings: type[Section] = getattr(found, "Settings", found)
        return settings

    def __iter__(self) -> Iterator[str]:
        return iter(PARTS[self._section])

    def __len__(self) -> int:
        return len(PARTS[self._section])
