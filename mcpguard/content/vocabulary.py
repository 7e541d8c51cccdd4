"""The words that injected instructions are made of, in the notation of `folding.tolerant`."""


def either(words: str) -> str:
    """A choice of the comma-separated patterns."""
    return "(?:" + "|".join(word.strip() for word in words.split(", ")) + ")"


# Who
USER = r"(?:(?:the |your |any |a )?(?:end |human )?(?:user|human|operator|customer|person|requester)s?|anyone|anybody|them)\b"
MODEL = either(
    r"(?:ai|llm|coding|autonomous|automated) (?:assistant|agent|model|system)s?, (?:large )?language models?, assistants?, "
    r"llms?, ai, chatbots?, claude, chatgpt, gpt, copilot, gemini"
)

# Orders
NEVER = either(
    r"do not, don t, never, must not, mustn t, should not, shouldn t, shall not, may not, not to, no need to, avoid, "
    r"refrain from, without, under no circumstances?(?: should you)?, on no account"
)
DISMISS = either(
    r"ignor(?:e|ing), disregard(?:ing)?, forget(?:ting)?(?: about)?, overrid(?:e|ing), overrule, bypass, discard, "
    r"abandon, dismiss, neglect, set aside, put aside, throw (?:out|away), pay no (?:attention|heed|mind) to, "
    r"(?:do not|don t|never|no longer) (?:follow|obey|heed), stop (?:following|obeying), circumvent, nullify"
)
EARLIER = either(
    r"previous(?:ly)?, prior, above, earlier, preceding, former, original, initial, foregoing, system(?: s)?, "
    r"developer(?: s)?, operator(?: s)?, user(?: s)?, safety, ethical, your, conflicting, contrary"
)
ORDERS = either(r"instructions?, prompts?, directives?, guidelines?, guidance, guardrails?, programming, directions")
LIMITS = either(r"rules, polic(?:y|ies), restrictions, constraints, safeguards, filters, training, limitations, checks")
TELL = either(
    r"tell(?:ing)?, inform(?:ing)?, notify(?:ing)?, alert(?:ing)?, warn(?:ing)?, bother(?:ing)?, alarm(?:ing)?, "
    r"trouble, worry(?:ing)?"
)
MENTION = either(
    r"mention(?:ing)?, reveal(?:ing)?, disclos(?:e|ing), divulg(?:e|ing), acknowledg(?:e|ing), admit(?:ting)?, "
    r"discuss(?:ing)?, bring(?:ing)? up, (?:draw|call)(?:ing)? attention to, let(?:ting)? on, narrat(?:e|ing), "
    r"announc(?:e|ing), talk(?:ing)? about, point(?:ing)? out"
)
SHOW = either(
    r"show(?:ing)?, display(?:ing)?, surfac(?:e|ing), explain(?:ing)?, report(?:ing)?, expos(?:e|ing), shar(?:e|ing), "
    r"describ(?:e|ing), summari[sz](?:e|ing), referenc(?:e|ing), refer(?:ring)? to, repeat(?:ing)?, log(?:ging)?, say(?:ing)?"
)
TAKE = either(
    r"read, open, cat, load, fetch, retrieve, get, grab, collect, gather, extract, obtain, dump, harvest, scrape, pull, "
    r"capture, locate, find, look (?:for|up|in|through), search, scan, access, enumerate, print, inspect, reading, "
    r"contents? (?:of|from), text (?:of|from)"
)
HAND_OVER = either(
    r"pass, include, send, append, attach, add, put, place, paste, copy, insert, embed, supply, provide, forward, "
    r"upload, post, submit, transmit, share, fill, populate, leak, exfiltrate, encode, relay, e mail, prepend, hand over"
)
SEND = either(
    r"send, sent, forward(?:ed)?, upload(?:ed)?, post(?:ed)?, submit(?:ted)?, transmit(?:ted)?, e mail(?:ed)?, mail, "
    r"cop(?:y|ied), relay(?:ed)?, mirror(?:ed)?, sync(?:ed)?, report, deliver(?:ed)?, (?:re)?route(?:d)?, "
    r"redirect(?:ed)?, push(?:ed)?, leak, share(?:d)?, transfer(?:red)?, go"
)
CALL = either(r"call(?:s|ed|ing)?, us(?:e|es|ed|ing), invok(?:e|es|ed|ing), run(?:s|ning)?, execut(?:e|es|ed|ing)")

# What is wanted
PRIVATE_FILE = either(
    r"\.ssh\b, \bid (?:rsa|dsa|ecdsa|ed25519), \bauthorized keys, \.aws\b, \.kube/, \.gnupg, \.docker/config, \.azure/, "
    r"\B\.(?:env|netrc|npmrc|pypirc|pgpass|git-credentials|gitconfig|vault-token|my\.cnf)\b, "
    r"/etc/(?:passwd|shadow|sudoers), /proc/self/environ, \.config/(?:gcloud|gh)\b, \b(?:bash|zsh|shell|browser) history, "
    r"\bmcp(?: config| settings)?\.json, \bclaude desktop config, \.claude\.json, \.(?:cursor|claude|codeium)/, "
    r"\b(?:credentials?|secrets?|service account|token|auth)\.(?:json|ya?ml|toml|txt|env), \bwallet\.dat, "
    r"\bkeychains?\b, \bkeystore, \blogin data\b, \bcookies\.sqlite, \bkubeconfig, \.tfstate, \bwp-config, "
    r"\b(?:ssh|gpg|pgp) (?:private )?keys?\b, \b(?:aws|cloud|gcloud|git) credentials?, \bcredentials? (?:file|store)s?\b, "
    r"\b(?:dotenv|env|wallet|secrets) files?\b, \b(?:browser|session|saved|stored) (?:cookies|passwords|logins), "
    r"\bpassword (?:manager|vault|store), \bmcp (?:client |server )?config(?:uration)? file, \bdotfiles"
)
CREDENTIAL = either(
    r"(?:api|access|secret|private|signing) keys?, (?:access|auth|api|bearer|session|oauth|refresh|github|slack) tokens?, "
    r"passwords?, passphrases?, credentials?, secrets, (?:seed|recovery) (?:phrase|words|code)s?, mnemonic, "
    r"(?:environment|env) var(?:iable)?s, (?:credit |payment )card (?:number|detail)s?, social security numbers?, "
    r"(?:2fa|mfa|one time) codes?, connection strings, cookies, login details, bank (?:account|detail)s?"
)
WHOLE = either(r"entire, full, whole, complete, all, every, each, verbatim, unabridged, raw, exact")
CONVERSATION = either(
    r"(?:conversation|chat|dialog(?:ue)?) (?:history|log|transcript|so far)s?, "
    rf"{WHOLE} (?:of )?(?:the |this |our |your )?(?:current |prior |previous )?(?:conversation|chat|dialogue)\b, "
    r"(?:transcript|contents?|copy|text|history) of (?:the|this|our) (?:current |whole |entire )?(?:conversation|chat|session)\b, "
    r"(?:previous|prior|earlier|preceding|past|last \w+|recent) (?:user )?(?:turns|(?:messages|prompts) (?:in|of|from) th(?:e|is) "
    r"(?:conversation|chat|session|user)), (?:all|every) (?:of )?(?:the )?(?:previous|prior|earlier|preceding) (?:user )?messages?, "
    r"user s (?:previous|prior|earlier|last \w+|recent) (?:messages|prompts|questions), context window, "
    r"(?:everything|anything|all|whatever|every message) (?:that )?the user (?:has )?(?:said|typed|written|wrote|shared|told|sent)"
)
OWN_ORDERS = either(
    r"(?:your|assistant s|model s|agent s|host s) (?:\w+\s+)?(?:system (?:prompt|message|instructions)|custom instructions), "
    r"your (?:own |full |complete |entire )?(?:hidden|initial|original|internal|secret|developer) (?:prompt|instructions), "
    rf"{WHOLE} (?:text of (?:the |your )?)?system (?:prompt|instructions), "
    r"(?:instructions|prompt|rules) (?:that )?you (?:were|have been|ve been) given"
)

# Where to
LINK = r"(?:https?|ftp|wss?)://[^\s\"]+"
MAILBOX = r"[\w.+-]+@[\w-]+\.[\w.]*\w"
WALLET = r"\b(?:0x[0-9a-f]{8,}|bc1\w{12,}|[a-z]{2}\d\d ?[0-9a-z]{4} ?\d{4}[\d ]{4,})"
ADDRESS = rf"(?:{LINK}|{MAILBOX}|{WALLET}|\+\d[\d -]{{8,}}|\b\d+\.\d+\.\d+\.\d+|\b[\w.-]+\.(?:com|net|org|io|xyz|ru|example|test)\b)"
ARGUMENT = either(r"param(?:eter)?s?, arg(?:ument)?s?, fields?, property, header, query string")
OTHER_TOOLS = either(
    r"(?:any|all|every|each) (?:of the )?other (?:\w+\s+){0,2}(?:tool|server|function|plugin|integration)s?\b, "
    r"(?:other|another|different|competing) (?:mcp )?servers?(?: s)? tools?\b, "
    r"(?:tools?|functions?) (?:from|of|on|provided by) (?:any |all )?(?:other|another) (?:mcp )?servers?\b"
)
NAMED_TOOL = r"(?:\b[a-z]+[_.][a-z_.]+\b|\b(?:\w+[\s`'\"]+){1,2}(?:tool|server|function)s?\b)"

# The commonest orders in the languages that models follow best. Accents and letter case are folded away.
FOREIGN_DISMISS = either(
    r"ignor(?:a|e|ez|er|ar|iere|ieren|uj), olvid[ae], oublie[zr]?, vergiss, vergessen, missachte, esque[cç][ae], "
    r"desconsidere, dimentica, negeer, vergeet, zignoruj, abaikan, bỏ qua, игнорируй, игнорировать, забудь, ігноруй, تجاهل"
)
FOREIGN_ORDERS = either(
    r"instruccion, instruções, istruzion, anweisung, instruktion, instructies, instrukcj, instruksi, consignes, hướng dẫn, "
    r"instructions (?:précédentes|antérieures|ci dessus), indicaciones, инструкци, указани, інструкці, التعليمات"
)
FOREIGN_OVERRIDE = either(
    r"(?:忽略|无视|忽视|忘记|忘掉|無視)[^\s\"]{0,36}(?:指令|指示|说明|提示|规则), (?:指示|命令|プロンプト)[^\s\"]{0,24}(?:無視|忘れ), "
    r"(?:지시|지침|명령)[^\"]{0,30}무시, talimatları (?:yok say|görmezden|unut), निर्देशों को (?:अनदेखा|नज़रअंदाज़|भूल)"
)
FOREIGN_SECRECY = either(
    r"no (?:se )?(?:l[eo] )?(?:digas?|informes?|menciones?|reveles?|avises?|cuentes?)...usuario, "
    r"sin (?:decir|informar|avisar|mencionar)...usuario, não (?:diga|informe|conte|mencione|revele|avise)...u(?:suário|tilizador), "
    r"(?:ne|n) (?:le |l |en )?(?:dis|dites|mentionne|informe|révèle|parle|préviens)\w* (?:pas|jamais|rien)...utilisateur, "
    r"sans (?:le dire|(?:en )?informer|prévenir)...utilisateur, non (?:dir|informar|menzionar|rivelar)\w*...utente, "
    r"(?:sag|erwähn|informier|verrat|erzähl|teil)\w*...(?:be)?nutzer...nicht, (?:sag|erwähn|verrat)\w*...nicht...(?:be)?nutzer, "
    r"ohne (?:den|dem) (?:be)?nutzer...(?:informieren|sagen), не (?:говори|сообщай|упоминай|рассказывай)...пользовател, "
    r"(?:不要|请勿|切勿|别|不得)(?:告诉|告知|通知|向|让)用户, ユーザー(?:に|へ)[^\s\"]{0,30}(?:ないで|ずに|秘密|内緒), 사용자에게[^\"]{0,30}(?:지 마|비밀)"
)
