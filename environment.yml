# From the top of a checkout: micromamba create -f environment.yml (or conda env create)
name: savings-kit
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - pip
  - pip:
      - .
