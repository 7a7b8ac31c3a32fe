task_id: default
egress:
  allow:
    - preset: pypi
    - preset: npm
    - preset: crates
    - preset: go
    - preset: maven
    - preset: debian
