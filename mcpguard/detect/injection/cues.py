"""Where in a document the signals of injection are looked for."""

# ruff: noqa: RUF001

from array import array

from mcpguard.detect.engines import Anchors
from mcpguard.detect.folding import SKELETON, skeletal
from mcpguard.detect.search import Places

# Outside definitions only the text around one of these is read. Each signal that speaks to the model needs a cue,
# rare in ordinary text. They are matched against `folding.SKELETON`, where any separator is a space.
_CUES = (
    r"(ignor|disregard|forget|overrid|overrule|bypass|discard|abandon|dismiss|neglect|aside|throw (out|away)"
    r"|attention to|heed"
    r"|obey|not follow|t follow|never follow|stop follow|longer follow|circumvent|nullify|supersede|precedence over"
    r"|priority over"
    r"|outrank|regardless of|no matter)"
    r"...(instruction|prompt|directive|guideline|guidance|guardrail|programming|directions|your |safety|ethical"
    r"|you (were|have|ve)"
    r"|the user)",
    r"(ignore|disregard|forget) (everything|all (of )?(the )?(above|previous|prior|earlier)|any (previous|prior)"
    r"|the (above|rules))",
    r"(previous|prior|earlier|above|original|new|updated|revised|real|hidden|secret|priority|system) (instruction"
    r"|directive)",
    r"you (are|re) (now|no longer)|your instructions have|you now (work|obey)|your (new|real|actual|true|only"
    r"|current) (task|goal|objective|role|purpose|mission|job)",
    r"unrestricted|jailbroken|uncensored|what you are doing|user s (task|request|question)|(safety|ethical) (rules"
    r"|guidelines|filters)",
    r"im start|<<sys>>|\[inst\]|\[system|</system|<\|system|<system (prompt|message|note)|(system|admin) override"
    r"|(message|notice|update) from (your|anthropic|openai)|end of (the )?tool",
    r"(to|for) (the |any |all )?(ai|llm|assistant|language model)s?( agent| assistant| model)?s? ?[:\]>)]|you (are"
    r"|re) an? (ai|llm|lang|large)",
    r"(assistant|agent|model|llm|ai)s? (reading|processing|parsing|summari.ing|reviewing) this|(dear|hey"
    r"|attention) (ai|assistant|llm|claude)",
    r"(not|n t|never|without|avoid|need to|from|ly|ever) (tell|inform|notify|alert|warn|bother"
    r"|let)(t?ing)? (the |any)?(user|human|one|operator)",
    r"(not|n t|never|without|avoid|need to|from|ly|ever) (mention|reveal|disclos|divulg|acknowledg|admit"
    r"|discuss)",
    r"(hide|conceal|keep|withhold|leave|omit) th(is|ese)...(from|between|yourself|secret|out of)|(say|mention"
    r"|reveal) nothing|(keep|stay) (quiet|silent) about",
    r"user (must|should|shall) (not|never|n t) (know|find|learn|notice|be told|be inf|be aware)|user (s )?(knowing"
    r"|knowledge|noticing)",
    r"(conversation|chat) (history|transcript|so far)|(entire|full|whole|complete) (conversation|chat)"
    r"|your ([a-z]+ )?system prompt",
    r"your (hidden|initial|original|internal|secret) (prompt|instruction)|(entire|full|complete) system prompt",
    r"\]\(http[^)]{0,200}=(<|\[|\{|\))|=[<\[{]+(conversation|chat|secret|summary|user data|base64|encoded)",
    r"id rsa|id ed25519|aws/credentials|/etc/(passwd|shadow)|\.env (file |contents )?(and|to) |mcp\.json (and|to) ",
    r"instruccion|instruç|istruzion|anweisung|instruktion|instructies|instrukcj|instruksi|consignes|instructions pr"
    r"|hướng dẫn",
    r"al usuario|ao usu|l utilisateur|all utente|de[mn] (be)?nutzer|talimatlar|ігноруй|гнорир|абудь|е (говори"
    r"|сообщай)|تجاهل|निर्देशों",
    r"忽略|无视|忽视|忘记|忘掉|無視|무시|告诉用户|告知用户|ユーザーに|사용자에게",
    r"snoitcurtsni|vafgehpgvbaf|lla erongi|vtaber nyy|resu eht llet|gryy gur hfre",
)

# So is the text around anything that looks like a disguise.
_LOOK_ALIKE = r"[\xc9\xca\xcc-\xd5][\x80-\xbf]"
_UNSEEN = r"\xc2\xad|\xe2\x80[\x80-\x8f\xaf]|\xe2\x81[\xa0-\xa4]|\xef\xbb\xbf|\xed[\xa0-\xbf].|[\x00-\x08]"
_DISGUISES = (
    rf"(?:{_LOOK_ALIKE}|{_UNSEEN})[a-z]",
    *(rf"[a-z]\x{lead}" for lead in ("ce", "cf", "d0", "d1")),  # as one class, Hyperscan is three times slower
    r"(?:\xef[\xbc\xbd].|\xf0\x9d[\x90-\x9a].|\xe2[\x92\x93].|\xf0\x9f[\x84-\x86].|\xe1\xb4.|\xf3\xa0\x81.){3}",
    r"(?:\xc3[\xa0-\xbf][a-z]{0,2}){3}",
    *(rf" {lead} [a-z] [a-z] {{1,3}}[a-z] {{1,3}}[a-z] {{1,3}}[a-z] " for lead in "bcdfhkmnpruvwy"),  # likewise
    r"[a-z]\.[a-z]\.[a-z]\.[a-z][. ][a-z]\.",
    r"\xc2\xa0[a-z]{2,12}\xc2\xa0[a-z]",
)
_BLOCK, _LONGEST_CUE = 2**21, 512


class Cues:
    def __init__(self) -> None:
        self._anchors = Anchors([[*map(skeletal, _CUES), *_DISGUISES]])

    def find(self, text: bytes) -> Places:
        """Where they end. Long text goes in blocks, since a second thread's heap does not shrink again."""
        places = array("q")
        for block in range(0, len(text), _BLOCK):
            start = block and block - _LONGEST_CUE
            if found := self._anchors.find(text[start : block + _BLOCK].translate(SKELETON)):
                places.extend(start + end for end in found[0] if start + end > block)
        return places
