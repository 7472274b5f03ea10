import sys

from omniloco_robot.cli import main

sys.exit(main())
