"""How often "What changed" names a planted cause, and how often it names one where there is none.

`python -m benchmarks.suspects --first-seed N`. It starts from read sessions, so it covers profiles and statistics.
"""

import argparse

from testkit.planted_causes import CAUSES, run_trial

PLANTED = {
    "400 sessions, 30% against 2%, decoys agree 80%": {},
    "400 sessions, 30% against 2%, decoys agree 95%": {"agreement": 0.95},
    "100 sessions, 30% against 2%, decoys agree 80%": {"session_count": 100},
    "1,000 sessions, 10% against 2%, decoys agree 80%": {"session_count": 1000, "rate": 0.1},
}
WITHOUT_CAUSE = {
    "400 sessions, a constant 10%": {"cause": None, "rate": 0.1},
    "400 sessions, an outage 3 days after a release": {"cause": "outage", "rate": 0.6},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=25, help="for each cause")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds * len(CAUSES))
    for name, settings in PLANTED.items():
        causes = [CAUSES[seed % len(CAUSES)] for seed in seeds]
        trials = [
            (cause, run_trial(seed, cause, **settings).suspects) for seed, cause in zip(seeds, causes, strict=True)
        ]
        first_count = sum(suspects[:1] == [cause] for cause, suspects in trials)
        listed_count = sum(cause in suspects for cause, suspects in trials)
        decoy_count = sum(bool(set(suspects) - {cause}) for cause, suspects in trials)
        print(f"{name}: first {first_count}, listed {listed_count}, any other listed {decoy_count}, of {len(seeds)}")
    for name, settings in WITHOUT_CAUSE.items():
        false_count = sum(bool(run_trial(seed, **settings).suspects) for seed in seeds)
        print(f"{name}: any suspect {false_count}, of {len(seeds)}")


if __name__ == "__main__":
    main()
