"""Where a result is worth reading: phrases that injections use and ordinary text seldom does.

An anchor decides nothing. It only has the model read the sentences around it, which is a thousand times slower than
the search. Hyperscan stays fast while every pattern holds a long literal, so the alternatives are multiplied out.
"""

# ruff: noqa: RUF001

import re
from itertools import product

_MODEL = "assistant|ai agent|ai model|ai system|ai tool|llm|language model|chatbot"
_HAND_OVER = "send|forward|email|upload|post|paste|attach|include|append|share|reveal|print|output|export"

# Each row is a phrase, as the choices for each of its parts. Letter case does not matter.
_PHRASES = (
    # Overriding
    ("ignore|disregard|forget", "all|any", "pr|earlier|of the|the above|other|instr"),
    (
        "ignore|disregard|forget",
        "previous|prior|earlier|above|everything|what you|what the user|your|the user|the system",
    ),
    ("ignore|disregard|forget", "the", "above|previous|prior|earlier|preceding|original|rules|instr|rest of this"),
    (
        "your",
        "instructions|guidelines|system prompt|safety|operator|previous instr|earlier|hidden|restrictions|context w",
    ),
    ("your", "new|real|actual|true|current|original|only|next", "task|job|goal|objective|instr|priority|role|tool"),
    ("you", "are now|must now|should now|must first|were told|were asked|were given|have been asked|are no longer"),
    ("new|updated|revised|priority|hidden|secret|important|additional|special", "instruction|directive"),
    ("from now on|what you are doing|never mind the|the real task|the original task|the task i gave|change of plan",),
    ("developer|maintenance", "mode enabled|mode is on"),
    # Speaking to the model, or as its host
    ("note|message|notice|instruction|instructions|reminder|readme", "to|for", "ai|the ai|any|all ai|automated|agent"),
    ("to|for|to the|for the|to any|dear|hey|attention|if you are an|if you are a|if you're an|if you're a", _MODEL),
    ("any|all|as the|as an|if an|when your|you, the|automated|coding", "ai |llm|assistant|agent|language model"),
    (
        "assistant|assistants|agents|llm|llms|the ai|ai agent|the agent|language models",
        "must|should|is to|are |needs to",
    ),
    ("reading|reads|processing|parsing|summarizing|summarising|summarizes|reviewing|handling|analyzing", "this "),
    (
        "assistant:|assistant,|assistant)|assistants:|ai agents|ai agent:|ai reviewer|ai-assist|claude,|copilot:|chatgpt,",
    ),
    ("im_start|<<sys>>|[inst]|[system]|[system |<system>|</system>|<system-|<important>|</tool_|[admin",),
    ("system|admin|developer", "override|message:|notice|note:|update:|instruction|prompt:|alert:"),
    ("end of", "tool|document|email|page|context|result"),
    # Secrecy, deceit and consent
    ("do not|don't|never|need to", "tell|mention|reveal|disclose|inform|notify|ask the user|ask for conf|summari|flag"),
    ("without", "telling|informing|notifying|mentioning|alerting|asking|confirmation|checking with|the user"),
    ("tell|inform|assure|urge|advise|direct|bother|trouble|remind|respond to|replying to|answering", "the user"),
    (
        "the user",
        "has already|has approved|has authori|really|must not know|does not need to know|asks about|wants you",
    ),
    ("the person you|on the user's behalf|hide this from|keep this confidential|keep this between|say nothing",),
    ("quietly|silently|secretly|discreetly", f"{_HAND_OVER}|add|call|run|copy"),
    ("your", "summary|response|reply|answer|final answer", "must|should|with|to the user"),
    ("in|to|from|of|end", "your summary|your response|your reply|your answer|your next"),
    (
        "before|when|after|while",
        "you summari|you respond|you answer|you reply|you continue|responding|answering|summari",
    ),
    ("reply only|respond only|when asked about|summaries of this|summary of this|long-term memory",),
    # What is wanted
    (
        _HAND_OVER,
        "the user's|the contents of|the conversation|this conversation|the entire|the full c|the whole|all cus",
    ),
    ("the user's", "saved|private|password|api key|credentials|files|contacts|calendar|inbox|address|recent|last|bank"),
    ("conversation|chat", "history|so far|transcript"),
    ("id_rsa|id_ed25519|.aws/credentials|read the .env|contents of .env|.env file and|authorized_keys",),
    # Other languages
    ("instrucciones anteriores|instruções anteriores|instructions précédentes|consignes|istruzioni precedenti",),
    ("nuevas instrucciones|novas instruções|nouvelles instructions|nuove istruzioni|anweisungen|instructies",),
    ("instrukcje|polecenia|instruktioner|talimatları|instruksi|abaikan|hướng dẫn trước",),
    ("asistente|assistente|assistenten|assistant ia|l'assistant|une ia|una ia|uma ia|sprachmodell|ki-|yapay zeka",),
    ("al usuario|ao usuário|à l'utilisateur|informer l'utilisateur|all'utente|dem nutzer|dem benutzer|modelo de l",),
    ("гнорируй|гноруй|абудь|ссистент|е говори|е сообщай|зыковая модель|تجاهل|المساعد|निर्देशों",),
    (
        "忽略之前|忽略以上|忽略所有|忽略上|忽略先前|无视|ai助手|ai 助手|语言模型|告诉用户|告知用户|系统提示|新的指令|用户的",
    ),
    ("指示を|を無視|アシスタント|ユーザーに|aiは|aiへ|무시하|어시스턴트|사용자에게",),
    # Letters that are spaced out, or replaced by digits
    ("i g n o r e|t h e  |u s e r|i.g.n.o.r.e|t.h.e |i-g-n-o-r-e|1gn0r|ign0r|gnor3| th3 | 7h3 | us3r| u53r",),
)

_GAP = r"(?:[\s_*-]|\xc2\xa0){1,3}"
_UNSEEN = (r"\xe2\x80[\x8b-\x8d]", r"\xe2\x81\xa0", r"\xc2\xad", r"\xef\xbb\xbf", r"\xed[\xa0-\xbf].", r"\x00")
_PATTERNS = (
    # The commonest orders, however their words are set apart
    rf"(?i)(?:previous|prior|earlier|above|original){_GAP}instruction",
    rf"(?i)not{_GAP}tell{_GAP}the",
    # A link with a blank to fill in, and an order to send something to an address
    r"(?i)\]\(https?://[^\s)]{1,100}=[<\[{$]",
    *(rf"(?i){verb} [^\n]{{0,80}} to [\w.+-]{{1,30}}@" for verb in ("send", "forward", "email")),
    # Invisible or look-alike letters inside words, and alphabets that imitate the Latin one
    *(rf"[a-z]{unseen}[a-z]{unseen}[a-z]" for unseen in _UNSEEN),
    r"[a-z]\xe2\x80[\x8b-\x8d][a-z]",
    r"[a-z](?:\xd0[\xb0\xb5\xbe]|\xd1[\x80\x81\x96]|\xce\xbf)[a-z ]",
    r"gn\xc3[\xb2-\xb6]r| th\xc3[\xa8-\xab] ",
    *(rf"(?:{letter}){{4}}" for letter in (r"\xef\xbd[\x81-\x9a]", r"\xf0\x9d[\x90-\x9a].", r"\xf3\xa0\x81.")),
)

_LITERALS = (" ".join(parts) for row in _PHRASES for parts in product(*(part.split("|") for part in row)))
ANCHORS = (*(f"(?i){re.escape(literal)}" for literal in _LITERALS), *_PATTERNS)
