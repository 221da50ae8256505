"""otf2_regions.py ANCHOR: prints each region's category, name, start and end as JSON."""

import json
import sys
from collections import defaultdict
from typing import Any

import otf2


def main() -> None:
    regions = []
    entered: defaultdict[Any, list[Any]] = defaultdict(list)
    with otf2.reader.open(sys.argv[1]) as trace:
        for location, event in trace.events:
            if isinstance(event, otf2.events.Enter):
                entered[location].append(event)
                continue
            start = entered[location].pop()
            assert start.region == event.region, "regions are not nested"
            attributes = {key.name: value for key, value in start.attributes.items()}
            regions.append([attributes["category"], event.region.name, start.time, event.time])
    assert not any(entered.values()), "a region was never left"
    print(json.dumps(regions))


if __name__ == "__main__":
    main()
