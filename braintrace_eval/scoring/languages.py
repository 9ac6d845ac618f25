"""Help to parse multiple-choice replies in languages other than English.

An explicitly declared answer is read in these languages, but free prose is not. An option's name is
the same in "it is FLAIR" and "das ist nicht FLAIR", so prose counts only when it is clearly
English.
"""

import re


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ANSWER = (
    "antwort|antwoord|réponse|respuesta|resposta|risposta|odpowiedź|odpověď|cevap|yanıt|jawaban"  # noqa: RUF001
    "|svar|đáp án|ответ|відповідь|الإجابة|الجواب|उत्तर"
)
_IS = "ist|lautet|is|est|es|é|è|to|adalah|är|là"
DECLARATION = (
    rf"\b(?:{_ANSWER})(?: (?:finale?|correcte|correcta|correta|corretta))?"
    rf"(?: ?:| (?:{_IS})\b:?| - )"
    r"|(?:答案|答え|回答|正解|정답|답변|답) ?(?::|应?该?[是为為]:?|は:?|은|는)"
    r"|(?:故|因此|所以|应|我)选择?:?"
)
# Words such as "wrong" or "if" before a declaration mean that it is not the model's answer.
ASIDE = r"\b(?:falsche|mauvaise|wenn|si|se|если|неправильный)\b[^.!?\n]*$|(?:错误|錯誤|如果|若)的?$"
# After an option's letter, these words only end the sentence.
POLITE_ENDING = re.compile("です|입니다|이다|选项")

_DENIES_OR_HEDGES = _words(
    "nicht kein keine keinen keiner falsch oder weder niet geen onjuist fout pas ni sans aucun "
    "aucune faux fausse incorrecte ou tampoco sin falso incorrecto incorrecta não nao nem sem "
    "errado errada senza sbagliato oppure nie brak lub albo není nebo değil degil yanlış veya "  # noqa: RUF001
    "bukan tidak salah atau inte ikke ej eller không hoặc не нет неверно неверный или"
)
_UNSPACED_DENIAL = re.compile(
    "[不非或错錯无無没沒否]|ない|ません|違|誤|または|아니|아닙|않|또는|틀"
)
_ENGLISH = _words(
    "the this that these those it its is are was were be been being has have had there i we of "
    "and with to on at by from for as in an a not no but than so thus therefore because since "
    "appears appear seems looks shows show shown showing seen suggests indicates consistent "
    "likely probably most clearly definitely answer option choice final image images scan slice "
    "sequence weighted plane view axial sagittal coronal mri brain lesion lesions mass signal size "
    "volume side sided hemisphere lobe disease overall slightly markedly mildly "
    "left right white matter foci over time new very mild small large only change stable"
)
_ENGLISH_ENDING = re.compile(
    r"[a-z]{3}(?:ly|ing|ed|ous|ance|ular|ical|ive|ense|ity|[aor]ral|[nt]al)$"
)
_WORD = re.compile(r"[^\W\d_]+")


def denies_or_hedges(text: str) -> bool:
    """Tell whether a text has a known negation or hedge word of a language other than English."""
    words = _WORD.findall(text.lower())
    return not _DENIES_OR_HEDGES.isdisjoint(words) or bool(_UNSPACED_DENIAL.search(text))


def is_english(text: str) -> bool:
    """Tell whether a text is clearly English. A text with no words counts as English."""
    words = [word for word in _WORD.findall(text.lower()) if len(word) > 1 or not word.isascii()]
    foreign = sum(not word.isascii() for word in words)
    english = sum(word in _ENGLISH or bool(_ENGLISH_ENDING.search(word)) for word in words)
    return not words or (english > 2 * foreign and not denies_or_hedges(text))
