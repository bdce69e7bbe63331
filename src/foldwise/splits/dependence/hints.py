"""What a name suggests, in English. A hint changes how much evidence is needed, and is none itself."""

import re
from typing import Any

_SUBJECTS = (
    "subject|subj|sub|patient|pat|participant|person|individual|volunteer|donor|user|customer|client|speaker|"
    "writer|author|student|player|session|animal|mouse|rat|lesion|specimen|recording|video|mrn"
)
_CATEGORIES = (
    "town|city|village|suburb|neighbou?rhood|district|borough|county|state|province|region|country|zip|"
    "zipcode|postcode|postal|location|class|category|type|kind|species|breed|variety|genre|product|item|sku|"
    "brand|make|model|manufacturer|shop|store|department|occupation|job|area|zone|municipality|airport|team"
)
_SUBJECT = re.compile(rf"(^| )({_SUBJECTS})(s? ?(id|uid|no|nr|nbr|num|number|code|name|key))?$")
_AMOUNT = re.compile(rf"(^| )(per|of|n|num|total|is|has) ({_SUBJECTS})$")
_COORDINATE = re.compile(r"(^| )(lat|latitude|lon|long|lng|longitude|easting|northing)$")
_SUBJECT_VALUE = re.compile(rf"(^| )({_SUBJECTS}) ?\d+$")
_CATEGORY = re.compile(rf"(^| )({_CATEGORIES})(id|name|code)?( |$)")
_TIME = re.compile(
    r"^(t|ts|day|week|step|frame|tick)$|(^| )(time|timestamp|timestep|date|datetime|unix)( |$)"
)


def _words(name: Any) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).lower().strip() if isinstance(name, str) else ""


def suggests_subjects(name: Any) -> bool:
    """Whether a column's name is like `patient_id`, and unlike `patients` or `cost_per_patient`."""
    words = _words(name)
    is_amount = _AMOUNT.search(words) and not words.startswith(("id ", "name "))
    return _SUBJECT.search(words) is not None and not is_amount


def names_a_subject(value: Any) -> bool:
    """Whether a value ends like `patient12`."""
    return _SUBJECT_VALUE.search(_words(value)) is not None


def suggests_category(name: Any) -> bool:
    """Whether a column's name is like `town`, whose values new rows will have too."""
    return _CATEGORY.search(_words(name)) is not None and not suggests_subjects(name)


def suggests_coordinate(name: Any) -> bool:
    """Whether a column's name is like `latitude`."""
    return _COORDINATE.search(_words(name)) is not None


def suggests_time(name: Any) -> bool:
    """Whether a column's name is like `timestamp`."""
    return _TIME.search(_words(name)) is not None


def suggests_key(name: Any) -> bool:
    """Whether it suggests subjects or time."""
    return suggests_subjects(name) or suggests_time(name)
