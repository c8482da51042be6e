# conda env create -f environment.yml, in the course's directory. A CPU build, from conda-forge alone.
name: tutlib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - pytorch-cpu>=2.7
  - torchvision>=0.22
  - pip
  - pip:
      - --editable .[course]
