import sys

from tbhandler.cli import main

sys.exit(main())
