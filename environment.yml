# micromamba create -f environment.yml, from this folder. For GPUs, swap in pytorch-gpu.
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
  - numba>=0.61
  - numpy>=2.0
  - pip
  - pip:
      - .[parquet]
