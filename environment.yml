# micromamba create -f environment.yml, from this folder. For GPUs, swap in pytorch-gpu.
# A login node has no GPU, so there also name the compute nodes' CUDA version, as in CONDA_OVERRIDE_CUDA=12.9.
name: mpifed
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pytorch-cpu>=2.9
  - torchvision>=0.24
  - mpi4py>=4.1
  - mpich
  - h5py>=3.11
  - numba>=0.62
  - numpy>=2.0
  - pip
  - pip:
      - .[parquet,excel,libsvm]
