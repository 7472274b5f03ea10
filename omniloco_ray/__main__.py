import sys

from omniloco_ray.cli import main

sys.exit(main())
