"""The names that columns of ids and of personal details go by."""

import re

# These match a column's name as `name_words` spells it.
_ID = r"(u?u?id|identifier|no|nr|nbr|num|number|(bar)?code|key|hash|sk)"
_PERSON = r"(patient|subject|subj|participant|person|individual)"
_DISGUISED = r"(anon\w*|de ?id\w*|hash(ed)?|masked|pseudo\w*)"
PATIENT_ID = re.compile(
    rf"(\w+ |{_DISGUISED}|u)?"
    rf"({_PERSON} ?{_ID}|(pat|pt|bene) ?(id|no|num|number)|member ?id|id ?{_PERSON}|"
    rf"mrn( ?{_ID})?|(medical ?record|nhs) ?(no|number)|empi)"
    rf"( ({_DISGUISED}|[xy0-9]))?"  # Joins add _x, _y and .1.
)
# These may also be a status, as "patient" against "control" is, or a diagnosis.
PATIENT_OR_OTHER = re.compile(rf"{_PERSON}|pseudonym|pid|eid|rid")
PATIENT_NAME = re.compile(rf"{_PERSON} ?name")
PART_OF_A_PATIENT = re.compile(
    r"(lesion|record|case|study|encounter|visit|admission|hadm|(icu ?)?stay|exam|eye|nodule|slide)"
    r" ?(instance ?)?u?id|accession( ?(no|number))?|(hospital|case|record) ?(no|number)|u?id"
)
ID_NAME = re.compile(r"(.* )?(u?u?id|identifier|mrn|accession)( (no|number))?")
_PERSONAL_NAME = re.compile(
    rf"({_PERSON} ?)?((sur|fore|(first|last|family|given|middle|maiden|full) ?)?name|initials|"
    r"dob|birth ?(date|day)|date ?of ?birth|ssn|e ?mail|(tele)?phone( ?(no|number))?|"
    r"(home |street )?address)"
)
# Such as P0012, or a hash.
_CODE = re.compile(r"[A-Za-z][A-Za-z_-]*[0-9][\w-]*|(?=.*[a-f].*[a-f])[0-9a-f-]{12,}")


def name_words(name: object) -> str:
    """A column's name as lower-case words: "PatientID" and "patient_id" are "patient id"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name))
    return " ".join(re.findall(r"[^\W_]+", spaced.casefold()))


def is_personal(name: object) -> bool:
    """Whether a column's name says that it holds patients' ids, names or birth dates."""
    return any(pattern.fullmatch(name_words(name)) for pattern in (PATIENT_ID, _PERSONAL_NAME))


def may_name_patients(name: object, first_cell: object) -> bool:
    """Whether `patient_column` needs to see a column."""
    patterns = PATIENT_ID, PATIENT_OR_OTHER, PATIENT_NAME, PART_OF_A_PATIENT, ID_NAME
    is_code = isinstance(first_cell, str) and bool(_CODE.fullmatch(first_cell))
    return is_code or any(pattern.fullmatch(name_words(name)) for pattern in patterns)
