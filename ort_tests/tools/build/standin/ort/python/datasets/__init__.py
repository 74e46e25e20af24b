from pathlib import Path


def get_example(name):
    return Path(__file__).with_name(name).read_bytes()
