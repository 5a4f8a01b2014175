import sys

from grescheck.commands.main import main

sys.exit(main())
