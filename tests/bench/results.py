"""Prints the rows of the benchmark's table."""


def report(measure, figures, target, met):
    print(f"| {measure} | {figures} | {target} | {'met' if met else 'MISSED'} |", flush=True)


def note(measure, figures):
    print(f"| {measure} | {figures} | | |", flush=True)
