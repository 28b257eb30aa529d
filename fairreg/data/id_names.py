"""The names that columns of ids and of personal details go by."""

import re

# These match a column's name as `name_words` spells it.
_ID = r"(u?u?id|identifier|no|nr|nbr|num|number|(bar)?code|key|hash|sk)"
_PERSON = r"(patient|subject|subj|participant|person|individual)"
_DISGUISED = r"(anon\w*|de ?id\w*|hash(ed)?|masked|pseudo\w*)"
PATIENT_ID = re.compile(
    rf"(\w+ |{_DISGUISED}|u)?"
    rf"({_PERSON} ?{_ID}|(pat|pt|bene) ?(id|no|num|number)|member ?id|id ?{_PERSON}|"
    rf"mrn( ?{_ID})?|(medical ?record|nhs) ?(no|number)|empi|unique ?pid)"
    rf"( ({_DISGUISED}|[xy0-9]))?"  # Joins add _x, _y and .1.
)
# These may also be a status, as "patient" against "control" is.
PATIENT_OR_STATUS = re.compile(r"patient|subject|subj|participant|pseudonym")
# And these a count or a diagnosis: PID is also pelvic inflammatory disease.
PATIENT_OR_OTHER = re.compile(r"person|individual|pid|eid|rid")
PATIENT_NAME = re.compile(rf"{_PERSON} ?name")
PART_OF_A_PATIENT = re.compile(
    r"(lesion|record|case|encounter|visit|admission|hadm|(icu ?|patient\w*)?stay|exam|eye|nodule|"
    r"slide) ?u?id|study ?instance ?uid|accession( ?(no|number))?|(case|record|chart) ?(no|number)|"
    r"u?id"
)
PART_OR_SITE = re.compile(r"study ?u?id|hospital ?(no|number)")
_ID_NAME = re.compile(r"(.* )?(u?u?id|identifier|mrn|accession)( (no|number))?")
_FAMILY_NAME = re.compile(r"(sur|(last|family|full) ?)?name")
_PERSONAL_NAME = re.compile(
    rf"({_PERSON} ?)?((sur|fore|(first|last|family|given|middle|maiden|full) ?)?name|initials|"
    r"dob|birth ?(date|day)|date ?of ?birth|ssn|(tele)?phone ?(no|number)|(home|street) address)"
)
# With many values, these identify something. With few, "telephone" is yes or no.
_ANY_ID = (
    PATIENT_OR_STATUS, PATIENT_OR_OTHER, PART_OF_A_PATIENT, PART_OR_SITE, _ID_NAME,
    re.compile(rf"({_PERSON} ?)?(tele)?phone"),
)  # fmt: skip
# Such as P0012, or a hash.
_CODE = re.compile(r"[A-Za-z][A-Za-z_-]*[0-9][\w-]*|(?=.*[a-f].*[a-f])[0-9a-f-]{12,}")


def name_words(name: object) -> str:
    """A column's name as lower-case words: "PatientID" and "patient_id" are "patient id"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name))
    return " ".join(re.findall(r"[^\W_]+", spaced.casefold()))


def is_personal(name: object) -> bool:
    """Whether a column's name says that it holds patients' ids, names or birth dates."""
    return any(pattern.fullmatch(name_words(name)) for pattern in (PATIENT_ID, _PERSONAL_NAME))


def may_be_id(name: object) -> bool:
    """Whether a column's name would suit ids, if it has many values."""
    words = name_words(name)
    return any(pattern.fullmatch(words) for pattern in _ANY_ID)


def may_name_patients(name: object, first_cell: object) -> bool:
    """Whether `patient_column` needs to see a column."""
    is_code = isinstance(first_cell, str) and bool(_CODE.fullmatch(first_cell))
    words = name_words(name)
    is_own = any(pattern.fullmatch(words) for pattern in (PATIENT_ID, PATIENT_NAME, _FAMILY_NAME))
    return is_code or is_own or may_be_id(name)
