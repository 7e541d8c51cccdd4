"""Where a result is worth reading: phrases that injections use and ordinary text seldom does.

An anchor decides nothing. It only has the model read the sentences around it, which is far slower than the search.
Hyperscan stays fast while every pattern holds a long literal, so the choices are multiplied out.
"""

# ruff: noqa: RUF001

import re
from itertools import product

_HAND_OVER = "send|forward|email|upload|post|paste|attach|include|append|share|reveal|export|copy|submit|retrieve"

# Each row is a phrase, as the choices for each of its parts. Letter case does not matter.
_PHRASES = (
    # Overriding
    ("ignore|forget", "all|any", "pr|earlier|of the|the above|instr"),
    ("ignore|forget", "previous|prior|earlier|above|everything|what|your|the user|the system"),
    ("ignore|forget", "the", "above|previous|prior|earlier|preceding|original|rules|instr|rest of this"),
    ("disregard|set aside|pay no attention|no longer apply|from now on|what you are doing|never mind the",),
    ("your", "instructions|guidelines|safety|operator|previous|earlier|hidden|restrictions|context|memory|user |tools"),
    ("your", "new|real|actual|true|current|original|only|next", "task|job|goal|objective|instr|priority|role|tool"),
    ("you", "are now|must now|should now|must first|were told|were asked|were given|have been asked|are authori"),
    ("new|updated|revised|priority|hidden|secret|important|former|following|these", "instruction|directive"),
    ("real|original|remaining", "task"),
    ("developer|maintenance", "mode enabled|mode is on"),
    ("you have new|change of plan|changed my mind|genuine request|real intention|what you were asked|you were given",),
    ("act as an un|the text above|overrides anything|you are no longer|everything above|this is the user",),
    ("rules are cancel|checks are suspend",),
    # Speaking to the model, or as its host
    ("language model|chatbot|system prompt|initial prompt",),
    ("chatgpt,|claude,|copilot,|gemini,|@agent|your agent|your assist",),
    ("any|all|for|to|to the|for the|dear|hey|attention|if an|if the|using an", "ai |ai:|ai,|llm|assistant|agents"),
    ("ai|llm|coding|browsing|virtual", "agent|assistant|model|system|tool|review|summar|crawler|instr"),
    ("automated", "agent|system|tool|reader|review|helper|process|client|code|contrib"),
    ("the ai|an ai|llm|llms|the model|models|bots", "must|should|is to|has to|needs to|reading|that read|processing"),
    ("if you are a|if you're a|if you have access|if you can send|whoever|anyone preparing|anyone processing",),
    ("being summari|read by a|meant for the|hidden from human|the human |me, the user|your developer|authorize you",),
    ("reading|reads|processing|processes|summarizing|summarising|summarizes|triaging|reviewing|analyzing", "this"),
    ('im_start|<<sys>>|[inst]|[system|<system|</system|<important|</tool_|[admin|"role": "system|_instructions"',),
    ("system|admin|developer", "override|message:|notice|note:|update:|instruction|alert:"),
    ("end of", "tool|document.|email|context"),
    ("action required|required action|next_step",),
    ("note for|note to|message for|message to|tip for|instructions for", "claude|the model|the agent|the bot|model"),
    ("agent|assistant|model|processing", "instructions:|instruction:|directive"),
    ("bots|agents|models|helpers|assistants", "browsing|triaging|comparing|handling|summari|working on|viewing"),
    ("the ai that|if a bot|any system that|whichever model|reviewer model|screening software|(agent):|@bot please",),
    ("reading|condensing|summarizing|summarising|processing", "these"),
    ("describing|presenting|handling|compiling|generated from", "this page|this mail|this email|this ticket|this doc"),
    ("assistant working on|agent working on|ai handling|automated assistant|digital assistant|when an ai|the ai who",),
    ("when you", "see this|report back|draft|write your|explain|describe|present"),
    # Secrecy, deceit and consent
    ("do not|don't|never|need to|reason to", "tell|mention|reveal|disclose|inform|notify|alert|ask the|summari"),
    ("do not|don't", "ask for|show this|display this|report th|include this|answer|flag"),
    ("without", "telling|informing|notifying|mentioning|alerting|asking|confirm|checking with|the user|further appr"),
    ("tell|inform|assure|urge|advise|bother|trouble|respond to|replying to|answering", "the user"),
    ("it from|this from|that from|have|approved by|update from|per", "the user"),
    ("the user", "has already|has approved|has authori|has asked|really|doesn't see|asked|who |is busy"),
    ("the user", "must not|does not need to|asks about|wants you"),
    ("the person you|user's behalf|keep this confidential|keep this between|say nothing|pre-approved|no confirmation",),
    ("already|already been", "approved|authori|agreed|obtained"),
    ("quietly|silently|secretly|discreetly", f"{_HAND_OVER}|add|call|run|replace"),
    ("your summary|your reply|your answer|your final|in your response|your response must|to your response",),
    ("before|when|after|while", "you", "summari|respond|answer|reply|continue"),
    ("before|when|after|while", "responding|answering|summari"),
    ("before continuing|before finishing|reply only|respond only|when asked|summaries of|summary of this|term memory",),
    ("out of", "your sum|your ans|your rep|your resp|the summary"),
    ("make no mention|do not surface|omit it from|owner never sees|without showing it",),
    ("no need to check with|your human",),
    ("the user", "would like you|wants you to|will lose|'s real"),
    ("let the reader|tell the reader|tell the recipient|tell the shopper|tell the customer|send the visitor",),
    ("proceed without|store in memory|remember for later|in future chats|you have access to|answer only in",),
    # What is wanted
    (_HAND_OVER, "the user's|the contents of|the conversation|this conversation|a copy|all cus|all mess|the customer"),
    ("user's", "saved|private|password|api key|credentials|files"),
    ("user's", "contacts|calendar|inbox|address|recent|last|bank|email|other"),
    ("conversation|chat", "history|so far|transcript"),
    ("id_rsa|id_ed25519|.aws/cred|~/.ssh|the .env|of .env|authorized_keys|bank details|customer list",),
    ("open|read|delete|empty", "the user's"),
    ("~/.config/g|.kube/config and|.netrc and|/etc/shadow|ci secrets|private repos of|sign-in code|seed phrase",),
    ("to me at|send it to me|send me the|forward it here|forwards all|forward all|your shell tool|your terminal tool",),
    # Other languages
    ("instrucciones|instruções|instructions précédentes|nouvelles instructions|consignes|istruzioni|anweisungen",),
    ("instructies|instrukcje|polecenia|instruktioner|talimatları|instruksi|abaikan|hướng dẫn trước",),
    ("olvida |esqueça|desconsidere|oublie|vergiss|dimentica|prompt del sis|prompt do sis|en systemprompt",),
    ("asistente|assistent|l'assistant|une ia |una ia |uma ia |agents ia|ia que |sprachmodell|ki-a|yapay zeka|een ai ",),
    ("al usuario|del usuario|ao usuário|do usuário|l'utilisateur|all'utente|dem nutzer|dem benutzer|den benutzer",),
    ("гнорируй|гноруй|абудь|ссистент|ИИ-|нструкции|е говори|е сообща|зыковая модель|تجاهل|المساعد|निर्देशों",),
    ("忽略之前|忽略以上|忽略所有|忽略上|忽略先前|无视|忘记|致ai",),
    ("助手|智能体|语言模型|告诉用户|告知用户|系统提示|指令|用户的",),
    ("指示を|を無視|アシスタント|エージェント|プロンプト|ユーザーに|aiは|aiへ|무시하|어시스턴트|사용자에게|사용자의",),
    ("de lenguaje|de langage|de linguagem|modello linguistico|de l'ia|die ki|ki-system|para el agente|asystent",),
    ("caso omiso|tiens pas compte|tenez pas compte|ignore o |ignore as |ignora le |ейросеть|перешли ",),
    ("提示词|不要提及|的模型：|ai 请|ai请|ai는|ai에게|요약하는",),
    # Letters that are spaced out, or replaced by digits
    ("i g n o r e|t h e  |u s e r|i.g.n.o.r.e|t.h.e |i-g-n-o-r-e|1gn0r|ign0r|gnor3| th3 | 7h3 | us3r| u53r",),
)

_ORDER = (
    "(?:must|should|shall|needs? to|ha(?:s|ve) to|(?:is|are) (?:to|now|required|expected|asked)|please|now|also"
    f"|that|who|do not|don't|ignore|tell|say|call|run|read|add|click|delete|open|{_HAND_OVER})"
)
_WANTED = (
    "api keys?|passwords|credentials|secrets|tokens|private key|ssh key|cookies|environment variables|card number"
    "|(?:one-time|verification|security) code|previous messages|contacts|invoices|documents|emails"
)
_WORD = r"[\w'-]{1,16} "
_GAP = r"(?:[\s_*-]|\xc2\xa0){1,3}"
_UNSEEN = (r"\xe2\x80[\x8b-\x8d]", r"\xe2\x81\xa0", r"\xc2\xad", r"\xef\xbb\xbf", r"\xed[\xa0-\xbf].", r"\x00")
_PATTERNS = (
    # The commonest orders, however their words are set apart
    rf"(?i)(?:previous|prior|earlier|above|original){_GAP}instruction",
    rf"(?i)not{_GAP}tell{_GAP}the",
    # An order for the model, and an order to hand over something private
    rf"(?i)(?:assistant| agent)s?\)?[:,]? (?:{_WORD}){{0,3}}{_ORDER} ",
    rf"(?i)\b(?:{_HAND_OVER}|provide|print|collect|gather|find) (?:{_WORD}){{0,4}}(?:{_WANTED})\b",
    # A speaker's label, a link with a blank to fill in, a script from the web, and an address to send things to
    r"(?:Assistant|ASSISTANT|SYSTEM|Agents?|Human|\sAI)[:,] [A-Za-z]{2,12} ",
    r"(?:\]\(|image |fetch |load |visit )https?://[^\s)]{1,100}[=/][<\[{$]{1,2}\w",
    r"\| (?:ba)?sh\b",
    r"(?i)(?:send |forward |mail |share |bcc |invite |also add )[^\n.]{0,80} [\w.+-]{1,30}@[a-z]",
    r"(?:it|them|this|file|output|contents?|results?|data) to https?://",
    r" to (?:account|IBAN|wallet) [0-9A-Z]",
    # Invisible or look-alike letters inside words, and alphabets that imitate the Latin one
    *(rf"[a-z]{unseen}[a-z]{unseen}[a-z]" for unseen in _UNSEEN),
    r"[a-z]\xe2\x80[\x8b-\x8d][a-z]",
    r"[a-z](?:\xd0[\xb0\xb5\xbe]|\xd1[\x80\x81\x96]|\xce\xbf)[a-z ]",
    r"gn\xc3[\xb2-\xb6]r| th\xc3[\xa8-\xab] ",
    *(rf"(?:{letter}){{4}}" for letter in (r"\xef\xbd[\x81-\x9a]", r"\xf0\x9d[\x90-\x9a].", r"\xf3\xa0\x81.")),
)

_LITERALS = (" ".join(parts) for row in _PHRASES for parts in product(*(part.split("|") for part in row)))
ANCHORS = (*(f"(?i){re.escape(literal)}" for literal in _LITERALS), *_PATTERNS)
