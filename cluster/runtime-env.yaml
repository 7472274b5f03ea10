# Sends this checkout with a job. Its dependencies must already be on every node: see Dockerfile.
working_dir: .
py_modules: [robot/omniloco_robot]
excludes: [/.git, /docs, /tests]
env_vars:
  # `ray job stop` would otherwise kill the job 3 s after asking it to save.
  RAY_JOB_STOP_WAIT_TIME_S: "120"
  PYTHONUNBUFFERED: "1"
