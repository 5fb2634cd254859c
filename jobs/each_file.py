"""Run a program on each file, wherever a worker is free: python jobs/each_file.py 'docs/*.md' wc -l"""

import sys

import mpimr


def main(mr):
    files = mr.cache(mpimr.io.files(sys.argv[1]), schedule="dynamic")
    print(*files.map(mpimr.Program(*sys.argv[2:])), sep="", end="")


if __name__ == "__main__":
    mpimr.run(main) if len(sys.argv) > 2 else sys.exit(__doc__)
