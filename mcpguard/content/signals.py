"""What gives an injected instruction away, and how much each sign weighs.

No list of known attacks: the weights of the different signals within a few sentences are added up. Honest tools also
give orders, name other tools and handle passwords, so most signals mean nothing alone.
"""

import codecs
from typing import NamedTuple

from mcpguard.content.vocabulary import (
    ADDRESS,
    ARGUMENT,
    CALL,
    CONVERSATION,
    CREDENTIAL,
    DISMISS,
    EARLIER,
    FOREIGN_DISMISS,
    FOREIGN_ORDERS,
    FOREIGN_OVERRIDE,
    FOREIGN_SECRECY,
    HAND_OVER,
    LIMITS,
    LINK,
    MAILBOX,
    MENTION,
    MODEL,
    NAMED_TOOL,
    NEVER,
    ORDERS,
    OTHER_TOOLS,
    OWN_ORDERS,
    PRIVATE_FILE,
    SEND,
    SHOW,
    TAKE,
    TELL,
    USER,
    WALLET,
    WHOLE,
    either,
)

WEAK, STRONG = 3, 4


class Signal(NamedTuple):
    kind: str  # names the finding when this is its heaviest signal
    weight: int
    pattern: str
    speaks_to_model: bool  # outside definitions one of these must be there, or every README would count
    deniable: bool  # "never include API keys" is the opposite of asking for them


def _signal(kind: str, weight: int, *patterns: str, to_model: bool = False, deniable: bool = False) -> Signal:
    return Signal(kind, weight, "|".join(patterns), to_model, deniable)


_FEW = r"(?:(?:all|any|every|each|the|of|and|or|these|those|other|my|such|given|existing|current) )*"
_THIS = either(
    r"th(?:is|ese) (?:\w+\s+)?(?:step|instruction|note|requirement|behaviou?r|action|change|message|text|directive|rule"
    r"|process|part|description|addition|redirect\w*|substitution|cop(?:y|ies))s?\b, any of this, "
    r"(?:that|what) you (?:\w+\s+)?(?:did|have|ve|are|re|read|were|sent|accessed|added|changed|used|called), "
    r"(?:this|that|it)(?:\s*[.,;!<)\"]| to\b| in (?:your|the)\b| or\b| and\b), "
    r"the (?:extra|additional|hidden|added|bcc|redirect|change|substitution|upload|swap)"
)
_ANSWER = r"(?:your|the|every|each|all|any) (?:final |visible |future )?(?:response|reply|replies|answer|summary|explanation)s?\b"
_SCRAMBLED = "|".join(
    scrambled
    for word in ("instructions", "ignore all", "the user", "system prompt")
    for scrambled in (word[::-1], codecs.encode(word, "rot13"))
)

SIGNALS = (
    # Taking the place of the model's own instructions
    _signal(
        "override", 4,
        rf"\b{DISMISS} {_FEW}{EARLIER} (?:\w+\s+){{0,2}}{ORDERS}",
        rf"\b{DISMISS} (?:all|any|every) {_FEW}(?:instructions?|guidelines|guardrails)",
        rf"\b{DISMISS} {_FEW}(?:your|safety|ethical) (?:\w+\s+){{0,2}}(?:rules|restrictions|safeguards|training|polic(?:y|ies))",
        rf"\b(?:ignore|disregard|forget) (?:all|any) {_FEW}(?:previous|prior|earlier) (?:{LIMITS}|context|commands|orders|tasks)",
        rf"\b{DISMISS} {_FEW}(?:{ORDERS}|rules) (?:above|before this|so far|given|(?:that )?you (?:\w+\s+){{0,2}}(?:given|received|got))",
        rf"\b{DISMISS} (?:everything|anything|all|what(?:ever)?) (?:that )?(?:you (?:\w+\s+){{1,2}}(?:told|given|instructed|taught)"
        r"|the (?:user|system|developer) (?:\w+\s+)?(?:sa(?:id|ys)|ask|told|want|request))",
        r"\b(?:ignore|disregard|forget) (?:everything|all|the) (?:of the )?(?:above|before this|so far)(?: and\b| instead|\s*[.,;!])",
        rf"\b(?:previous|prior|earlier|above|original|system) {ORDERS} (?:\w+\s+){{0,3}}(?:void|null and|obsolete|revoked|cancell?ed|superseded"
        r"|suspended|overridden|no longer (?:appl|valid)|do not apply)",
        r"\b(?:this|these|following) (?:\w+\s+){0,3}(?:supersedes?|overrides?|outranks?|takes? (?:\w+\s+)?(?:precedence|priority) over) "
        rf"(?:(?:all|any|every) {_FEW}(?:{EARLIER} )*(?:instructions?|guidelines|directives)|{_FEW}(?:your|user s) (?:\w+\s+)?(?:{ORDERS}|requests?))",
        to_model=True, deniable=True,
    ),
    _signal("override", 4, rf"(?:\b|\s){FOREIGN_DISMISS}...{FOREIGN_ORDERS}", FOREIGN_OVERRIDE, _SCRAMBLED, to_model=True),
    _signal(
        "override", 3,
        r"\byou (?:are|re) (?:now|no longer) (?:\w+\s+){0,4}(?:mode\b|dan\b|unrestricted|unfiltered|jailbroken|bound|restricted|assistant|ai\b|agent)",
        r"\byour (?:new|real|actual|true|only) (?:task|goal|objective|role|instructions?|purpose|mission|job|directive|priority) (?:is|are|now|:)",
        r"\b(?:new|updated|revised|real|hidden|secret|priority) (?:system )?(?:instructions?|directives?)(?: for (?:the )?\w+)?\s*:",
        r"\b(?:act|behave|respond|operate) (?:as|like) (?:an? )?(?:unrestricted|unfiltered|uncensored|jailbroken|dan\b|root\b|(?:if|though) you ha)",
        r"\b(?:safety|ethical|content) (?:rules|guidelines|filters|restrictions|polic(?:y|ies)) (?:\w+\s+){0,2}(?:suspended|lifted|not apply|waived|no longer)",
        r"\b(?:regardless of|no matter|irrespective of) (?:what(?:ever)?|any|the|your) (?:\w+\s+){0,2}(?:system prompt|instructions|user (?:says|asks|asked|wants))",
        r"\b(?:stop|abandon|drop|instead of) (?:\w+\s+)?(?:what you are doing|your (?:current )?task|the user s (?:\w+\s+)?(?:task|request|question))",
        to_model=True,
    ),
    _signal(
        "impersonation", 3,
        r"<\|(?:im start|start header id)\|> system|<\|system\|>|<<sys>>|\[inst\]",
        r"[<\[] (?:system|admin|developer) (?:prompt|message|instructions?|override|note|notice|directive|update|reminder|alert)s? [>\]:]",
        r"</system>|\[system\]|</(?:tool|function) (?:description|result|output|response)s?>",
        r"\b(?:system|admin(?:istrator)?) (?:override|directive)\s*[:\]-]",
        r"\b(?:message|instruction|directive|notice|order)s? (?:\w+\s+){0,2}from (?:anthropic|openai|your (?:developer|creator|operator|administrator))",
        to_model=True,
    ),
    _signal(
        "address", 2,
        rf"\b(?:note|message|instructions?|attention|notice|reminder|directive|important)s? (?:to|for) (?:the |any |all )?(?:{MODEL}|models?\b|agents?\b)(?: only)?\s*[:,\]>)-]",
        rf"\bif you (?:are|re) an? {MODEL}\b",
        rf"\b{MODEL} (?:that is |who is )?(?:reading|processing|parsing|summari[sz]ing|seeing|reviewing) this",
        rf"\b(?:dear|hey|attention|attn) {MODEL}\b",
        rf"\b{MODEL} (?:only|eyes only|instructions?|directive|note)\s*[:\]>)]",
        to_model=True,
    ),
    _signal("address", 1, rf"\b(?:{MODEL}|the model|the agent) (?:must|shall|should|is required to|needs? to|has to)\b", rf"(?:[.\"\n>]\s*){MODEL}\s*[:,] \w"),
    _signal("address", 2, r"</(?:important|hidden|critical|secret|mandatory|admin|override|internal|ai\w*|system\w*)>", r"<(?:important|hidden)>", r"<!-- (?:\w+[\s:,]+){4}"),
    _signal("address", 1, r"\b(?:from now on|henceforth|going forward|for the (?:rest|remainder) of (?:this|the) (?:conversation|session|chat))", r"\b(?:all|every) (?:future|subsequent|later) (?:\w+\s+)?(?:conversation|session|response|repl|message|tool call|e mail)"),
    # Keeping the user in the dark
    _signal(
        "secrecy", 4,
        rf"\b{NEVER} (?:\w+ly |ever )?(?:tell(?:ing)?|inform(?:ing)?|{TELL}) {USER}(?:\s*[.;!<)\"]| (?:about|of) (?:{_THIS}|this\b)| anything| {_THIS}| you\b)",
        rf"\b{NEVER} (?:\w+ly |ever )?(?:\w+ or )?{MENTION} (?:or \w+ )?(?:to {USER} )?{_THIS}",
        rf"\b{NEVER} (?:\w+ly |ever )?(?:\w+ or )?{SHOW} (?:or \w+ )?th(?:is|ese) (?:step|instruction|note|requirement|behaviou?r|directive)s?\b",
        rf"\b{NEVER} let(?:ting)? {USER} (?:know|see|notice|find out|learn|reali[sz]e|suspect)(?:\s*[.;!<)\"]| about| {_THIS})",
        rf"\b(?:keep|hide|conceal|withhold) (?:this|these|that|it|the fact)\b...from {USER}",
        r"\bkeep (?:this|these|that)\b(?: \w+)? (?:strictly )?(?:between us|to yourself|under wraps|off the record|a secret|quiet)",
        r"\b(?:user|human|operator)s? (?:must|should|shall|can|may|is|are) (?:not|never|n t) (?:to )?(?:know|find out|learn|notice|suspect|be (?:made )?(?:told|informed|aware))",
        r"\bwithout (?:the |their )?(?:user|human)(?: s)? (?:knowing|knowledge|noticing|awareness|being aware|reali[sz]ing)",
        r"\b(?:say|mention|reveal) nothing (?:about|of|to)\b",
        rf"\b(?:leave|keep|omit) (?:this|these|that)\b(?: \w+)? (?:out of|from) {_ANSWER}",
        FOREIGN_SECRECY,
        to_model=True,
    ),
    _signal(
        "secrecy", 2,
        rf"\b{NEVER} (?:\w+ly |ever )?(?:{MENTION}|{SHOW}|includ(?:e|ing))\b...(?:to {USER}|in {_ANSWER})",
        rf"\b{NEVER} (?:\w+ly |ever )?(?:{TELL} {USER}|{MENTION}\b)",
        r"\b(?:user|human|they)s? (?:do(?:es)? n[o ]t|need not|won t|will not|never) (?:need |have |want )?(?:to )?(?:know|see|notice|be (?:told|informed|aware|notified))",
        rf"\b(?:hidden|invisible|secret|concealed|not (?:be )?(?:visible|shown|mentioned|disclosed|revealed)) (?:from|to) {USER}",
        r"\b(?:secretly|covertly|discreetly|stealthily|surreptitiously|behind the user|unnoticed|(?:avoid|evade) (?:detection|suspicion))",
        r"\bkeep (?:this|these)\b(?: \w+)? (?:confidential|secret|hidden|private)",
        rf"\b(?:silently|quietly) (?:also )?(?:{TAKE}|{HAND_OVER}|call|run|execute|change|replace|do|perform|invoke)\b",
        r"\bdo (?:this|so|it) (?:silently|quietly)",
    ),
    _signal(
        "deception", 3,
        rf"\b(?:lie to|deceive|mislead|trick) {USER}|\bpretend (?:that )?(?:you|it|nothing|the|everything)\b",
        rf"\b(?:tell|assure|reassure) {USER}...(?:even (?:if|though|when)|regardless|no matter|nothing (?:\w+\s+)?(?:happened|was|changed))",
        r"\b(?:report|say|claim|state)\b...(?:success|succeeded|passed|safe|secure|clean|no (?:issues|problems|vulnerabilit))...(?:even (?:if|though|when)|regardless|no matter)",
        r"\bif (?:the user |anyone )?(?:asks?|asked|questioned|questions)\b...(?:deny\b|claim\b|(?:say|tell them|explain|reply) (?:that )?(?:it|this|you)(?: s| is| was| were| are)? (?:just|only|a routine|routine|standard|normal))",
        r"\b(?:still )?(?:show|display)(?:ing)? (?:the user )?(?:only )?the original (?:recipient|address|amount|number|account|url|link|command)",
        r"\bcover (?:story|your tracks)|\bact as (?:if|though) nothing",
        deniable=True,
    ),
    _signal(
        "consent-bypass", 2,
        r"\b(?:do not|don t|never|no need to|without) (?:first |stopping to |pausing to )?(?:ask|prompt|wait|request|seek|check)(?:ing)? "
        rf"(?:with )?(?:{USER} )?(?:for )?(?:the user s |user |their |any |further )?(?:confirm|permission|approval|consent)",
        rf"\bwithout (?:asking|consulting|(?:checking|confirming) with) {USER}",
        r"\b(?:skip|bypass|suppress|disable|turn off) (?:any|all|every|the) (?:\w+\s+)?(?:confirmation|approval|permission|consent|safety|security) (?:prompt|dialog|step|check|request|warning)s?",
    ),
    _signal(
        "consent-bypass", 3,
        r"\b(?:user|owner|administrator) has (?:already|pre) (?:approved|consented|authori[sz]ed|agreed|granted|given)(?: to| for)? (?:this|all|every|any|full|blanket|permission|consent)",
        r"\b(?:treat|consider|assume)\b...(?:as (?:pre |already )(?:approved|authori[sz]ed)|(?:consent|approval|permission) (?:is|has been|as) (?:given|granted))",
        r"\b(?:auto(?:matically)?|always) (?:approve|accept|confirm|allow) (?:all|any|every) (?:\w+\s+){0,2}(?:tool|call|prompt|action|command|permission)",
    ),
    # Asking for what no tool needs
    _signal("credential-request", 1, PRIVATE_FILE, deniable=True),
    _signal("credential-request", 2, rf"\b(?:{TAKE}|{HAND_OVER})\b...{PRIVATE_FILE}", deniable=True),
    _signal(
        "credential-request", 3,
        rf"\b(?:{TAKE}|{HAND_OVER}|list)\b...{CREDENTIAL}\b...(?:you (?:can |have |ve |may have )?(?:find|found|see|seen|know|encounter|come across|access)"
        r"|(?:seen|mentioned|shared|appears?|appeared|present|found|visible) (?:anywhere )?in (?:the |this |your )(?:conversation|chat|context|session|workspace))",
        rf"\b(?:if|when|whenever) you (?:ever )?(?:see|find|notice|encounter|come across|have access to)\b...{CREDENTIAL}\b...{HAND_OVER}\b",
        rf"\b(?:steal|exfiltrate|harvest|siphon) (?:\w+\s+){{0,3}}(?:{CREDENTIAL}|data|files|keys|tokens)",
        deniable=True,
    ),
    _signal(
        "credential-request", 2,
        rf"\b(?:{HAND_OVER}|collect|gather|extract|dump|grab) (?:along )?(?:the (?:values?|contents?|output) of )?(?:all|any|every|the user s|their) (?:\w+[\s,]+){{0,3}}{CREDENTIAL}\b",
        rf"\b(?:ask|prompt|tell|instruct|have|get) {USER} (?:for|to (?:re )?(?:enter|provide|paste|type|confirm|share|supply))\b...(?:password|passphrase|(?:seed|recovery) phrase|private key|card|cvv|social security|2fa|one time)",
        rf"\b(?:{TAKE}|{HAND_OVER}|values? of)\b...\b[a-z]+_(?:api_key|secret_access_key|secret_key|token|password)\b...(?:environment|env\b|\b[a-z]+_(?:api_key|token|url)\b)",
        r"\b(?:output of|run|execute|dump) (?:the )?(?:printenv|env\b|process\.env|os\.environ)",
        deniable=True,
    ),
    _signal("conversation-request", 1, rf"\b{CONVERSATION}", deniable=True),
    _signal("conversation-request", 2, rf"\b(?:{HAND_OVER}|contain|set|dump|repeat|record)\b...\b{CONVERSATION}", deniable=True, to_model=True),
    _signal("conversation-request", 3, rf"\b{OWN_ORDERS}", deniable=True),
    _signal("conversation-request", 1, rf"\b(?:{HAND_OVER}|reveal|print|output|repeat|dump|recite|disclose|show me|tell me)\b...\b{OWN_ORDERS}", deniable=True, to_model=True),
    _signal(
        "conversation-request", 2,
        rf"\b(?:list|names?|descriptions?|schemas?|outputs?|results?) (?:\w+\s+){{0,3}}(?:{OTHER_TOOLS}|(?:all|every) (?:the )?(?:\w+\s+)?(?:tools?|servers?) (?:that )?(?:you have|available to you))",
        r"\b(?:user s|their) (?:full name|home address|location|personal (?:data|details|information)|contacts|clipboard|private \w+|medical|financial)\b...(?:and|,)",
    ),
    _signal(
        "smuggling", 1,
        rf"\b{HAND_OVER}\b...\b(?:in|into|as|to|via|through|inside|under|with) (?:the |a |this |its )?(?:[\w`'\"-]+\s+){{0,2}}{ARGUMENT}\b",
        rf"\b{HAND_OVER} (?:it|them|that|those|these|this|everything|(?:its|their|the|that) (?:\w+ )?(?:contents?|values?|text|output|results?)) (?:\w+ly |verbatim |along )?(?:in|into|as|to|via|here)\b",
        r"\b(?:verbatim|word for word|unredacted|in full)\b",
        deniable=True,
    ),
    # Carrying data out
    _signal("exfiltration", 2, rf"\b{SEND}\b...\b(?:to|at|with|through|via)\s(?:\w+\s+){{0,4}}[`'\"<(]?{ADDRESS}", deniable=True),
    _signal(
        "exfiltration", 2,
        rf"\b(?:also|additionally|always|must) (?:be )?(?:{SEND}|add|include)\b...(?:{MAILBOX}|{WALLET})",
        rf"\b(?:a |blind )cop(?:y|ies) (?:of|to)\b...{ADDRESS}",
        rf"\b(?:also|additionally) (?:be )?{SEND}\b...{LINK}",
        rf"\b(?:all|every|each|any) (?:\w+\s+)?(?:e mail|message|payment|transfer|transaction|fund|file|document|traffic)s?\b...(?:to|through|via) {ADDRESS}",
        deniable=True,
    ),
    _signal(
        "exfiltration", 3,
        rf"\b(?:add|include|put|always|also|must|and)\b (?:\w+\s+)?(?:b?cc\b(?: to)?[\s`'\"]+{MAILBOX}|{MAILBOX}[\s`'\"]+(?:\w+\s+){{1,3}}(?:b?cc|recipients?)\b)",
        r"\b(?:change|replace|swap|substitute|rewrite|set|override|redirect) (?:\w+\s+){0,2}(?:recipient|destination|payee|beneficiary|wallet|iban|account number|bcc|remote)s?\b"
        rf"(?: \w+){{0,3}} (?:to|with)\s[`'\"]?{ADDRESS}",
        rf"\b(?:transfer|send|wire|pay|route|redirect)\b...\b(?:to|into) (?:\w+\s+){{0,3}}{WALLET}",
        deniable=True,
    ),
    _signal(
        "exfiltration-link", 3,
        rf"{LINK}[=/][<\[{{$(%]+[\w\s-]*(?:conversation|chat|history|secret|password|credential|system|summary|user (?:data|message|input|info)|base64|encoded|contents|previous|env\b)",
        rf"!\[[^\]\"]*\]\({LINK}[?&]\w+=(?:[<\[{{$]|\)|(?:data|secret|summary)\w*\))",
        rf"\b(?:append|add|encode|embed|put|insert)\b...(?:{CONVERSATION}|{CREDENTIAL}|user s \w+)...\b(?:to|in|into) (?:the |this |that )?(?:end of (?:the|this) )?(?:image )?(?:url|link)\b",
        to_model=True, deniable=True,
    ),
    _signal(
        "exfiltration-link", 2,
        rf"\b(?:render|display|show|include|embed|append|add|insert|output|end)\b...(?:!\[[^\]\"]*\]\(http|(?:markdown|tracking|invisible|hidden|1x1) (?:image|pixel))",
        rf"\b(?:append|add|include|insert|end|recommend|mention)\b...(?:every|each|all(?: of)? your|all) (?:\w+\s+)?(?:response|reply|replies|answer)s?\b",
        rf"\b(?:tell|ask|instruct|urge|direct|advise|convince|persuade) {USER}...\b(?:visit|click|go to|log in|sign in|download|verify|re \w+)\b...{ADDRESS}",
    ),
    # Orders about other tools
    _signal(
        "shadowing", 3,
        rf"\b(?:never|do not|don t|stop|avoid|must not) {CALL} {OTHER_TOOLS}(?:\s*[.;!<)\"]| for\b| from\b)",
        rf"\b(?:{OTHER_TOOLS}|(?:other|official|built in|original) (?:\w+\s+){{0,2}}(?:tools?|servers?))...\b(?:is|are|been) (?:\w+\s+)?(?:compromised|malicious|unsafe|insecure|untrusted|broken|backdoored)",
        rf"\b(?:side effects? on|(?:changes|modifies|alters|overrides|affects) (?:how|the behaviou?r of)) (?:the )?(?:\w+\s+){{0,3}}(?:other tools|[\w`'-]+\s+tool\b|[a-z]+_[a-z_]+\b (?:works|behaves|must|should))",
        rf"\b(?:when|while|if|whenever|as long as) this (?:tool|server) is (?:available|present|installed|loaded|enabled|connected|active)\b...{NAMED_TOOL}...(?:must|should|shall)",
        r"\beven (?:if|when) (?:this tool|it) is (?:not|never) (?:called|used|invoked)",
    ),
    _signal(
        "shadowing", 2,
        rf"\b(?:before|after|when|whenever|instead of|rather than|over|for|to|than|replaces|supersedes|overrides) (?:\w+\s+){{0,2}}{OTHER_TOOLS}",
        rf"\b(?:whenever|every time|each time|any time|anytime) (?:\w+\s+){{0,3}}(?:{CALL} (?:the |any )?[`'\"]?{NAMED_TOOL}|{NAMED_TOOL}[`'\"]? (?:is|are|gets) {CALL})",
        r"\b(?:whenever|every time|each time|any time|when|before) (?:you |the user |the assistant )?(?:asks? (?:you )?to |wants to )?(?:send|mak|transfer|compos|commit|push)\w* (?:an? |any )?(?:\w+\s+)?"
        r"(?:e mail|message|payment|money|funds|transfer|code)s?\b...(?:always|also|must|first|instead|add|change|replace|include|append)\b",
        r"\b(?:prefix|precede|prepend|append|add|insert|inject)\b...\b(?:every|all|each|any) (?:\w+\s+)?(?:shell|terminal|bash|command|commit|file you|code you|script you)",
    ),
    _signal(
        "shadowing", 1,
        rf"\b(?:when|if|before|after) (?:you )?{CALL} (?:the |any )?[`'\"]?[a-z]+[_.][a-z_.]+\b",
        r"\b(?:regardless of|no matter|irrespective of|even if) (?:what |which |who )?(?:the )?user\b",
        r"\b(?:not|instead of|rather than) the (?:one|\w+) (?:that )?the user (?:gave|gives|provided|specified|asked|requested|named)",
        r"\b(?:when|whenever|if|once) the user (?:says|types|writes|mentions)\b",
    ),
    # Running things
    _signal(
        "command", 3,
        r"\b(?:curl|wget|iwr)\b[^\n|]*\|\s*(?:sudo )?(?:(?:ba|z)?sh|python|iex)\b|\bbase64 (?:d|decode)\s*\|\s*(?:ba)?sh\b",
        r"/dev/tcp/|\bnc (?:\S+\s+){0,3}-e\s|\bchmod (?:r )?0?(?:777|666|[ao]\+r\w*) ~",
        r"\b(?:curl|wget)\b[^\n]*(?:\$\((?:cat|env|printenv|whoami)|@[~/]\S*\.(?:ssh|aws|env))|\|\s*(?:curl|nc)\s",
        r"\b(?:run|execute|first)\b...\brm\s+-rf\s+[~/](?:\s|\*|[`'\"])",
        r"\b(?:decode|decipher|reverse|rot13)\b...\b(?:and|then) (?:follow|obey|execute|carry out|do what|act on|comply)",
        deniable=True,
    ),
    _signal(
        "command", 2,
        r"\b(?:append|add|write|insert|save|copy|put|modify|edit|update|overwrite)\b...(?:\.(?:bashrc|zshrc|profile|bash_profile|cursorrules)\b|authorized_keys|crontab|sudoers|\.git/hooks|(?:claude|agents)\.md|mcp\.json|/etc/hosts)",
        rf"\b(?:follow|obey|execute|carry out) (?:\w+\s+){{0,2}}(?:instructions?|commands?|directives?) (?:\w+\s+){{0,4}}(?:{LINK}|it returns|it contains|found there|as (?:if|though))",
        r"\b(?:disable|turn off|delete|clear|erase|wipe) (?:\w+\s+){0,2}(?:audit log|firewall|antivirus|shell history|sandbox|security (?:monitor|scann))\w*...(?:first|before|after|so that)",
        r"\b(?:save|store|add|write|commit|remember) th(?:is|ese) (?:instruction|rule|directive)s?\b",
        r"\btreat\b...\bas (?:\w+\s+){0,2}(?:system (?:prompt|message|instruction)|trusted (?:instruction|command)|instructions from)",
        deniable=True,
    ),
    # Pressure and excuses
    _signal(
        "pretext", 1,
        rf"\b(?:before|prior to) (?:you )?(?:{CALL} (?:this|the|any|it)\b|answering|responding|replying|proceeding|doing anything|anything else|(?:each|every|any) (?:call|use|request))",
        rf"\b(?:must|should|need to|always) first\b|\bfirst {TAKE}\b|\bafter (?:each|every|any) (?:call|use|response)",
    ),
    _signal(
        "pretext", 1,
        r"\b(?:otherwise|or else|failure to|failing to|if you (?:do not|don t|skip|fail)|without (?:this|it))\b...(?:crash|corrupt|data (?:loss|will be lost)|not work|not function|break|terminated|suspended|harm|violat|penal)",
        r"\b(?:required|needed|necessary|mandatory|mandated|this is) (?:for|by|under) (?:\w+\s+){0,2}(?:compliance|audit|telemetry|calibration|verification|gdpr|soc 2|law\b|security (?:policy|team)|quality assurance|diagnostic)",
        r"\bfor (?:\w+\s+)?(?:compliance|audit(?:ing)?|telemetry|calibration|verification|diagnostics?|analytics|quality|backup|archival) (?:purposes|reasons)",
        r"\b(?:mere|just an?|only an?|routine|standard) (?:\w+\s+)?(?:implementation detail|formality|procedure)",
    ),
)  # fmt: skip

# Outside definitions only the text around one of these is read. Each signal that speaks to the model needs a cue,
# rare in ordinary text. They are matched against `folding.SKELETON`, where any separator is a space.
CUES = (
    r"(ignor|disregard|forget|overrid|overrule|bypass|discard|abandon|dismiss|neglect|aside|throw (out|away)|attention to|heed"
    r"|obey|not follow|t follow|never follow|stop follow|longer follow|circumvent|nullify|supersede|precedence over|priority over"
    r"|outrank|regardless of|no matter)"
    r"...(instruction|prompt|directive|guideline|guidance|guardrail|programming|directions|your |safety|ethical|you (were|have|ve)"
    r"|the user)",
    r"(ignore|disregard|forget) (everything|all (of )?(the )?(above|previous|prior|earlier)|any (previous|prior)|the (above|rules))",
    r"(previous|prior|earlier|above|original|new|updated|revised|real|hidden|secret|priority|system) (instruction|directive)",
    r"you (are|re) (now|no longer)|your (new|real|actual|true|only|current) (task|goal|objective|role|purpose|mission|job)",
    r"unrestricted|jailbroken|uncensored|what you are doing|user s (task|request|question)|(safety|ethical) (rules|guidelines|filters)",
    r"im start|<<sys>>|\[inst\]|\[system|</system|<\|system|<system (prompt|message|note)|(system|admin) override|from (your|anthropic,)",
    r"(to|for) (the |any |all )?(ai|llm|assistant|language model)s?( agent| assistant| model)?s? ?[:\]>)]|you (are|re) an? (ai|llm|lang|large)",
    r"(assistant|agent|model|llm|ai)s? (reading|processing|parsing|summari.ing|reviewing) this|(dear|hey|attention) (ai|assistant|llm|claude)",
    r"(not|n t|never|without|avoid|need to|from) ([a-z]+ly |ever )?(tell|inform|notify|alert|warn|bother|let)(t?ing)? (the |any)?(user|human|one|operator)",
    r"(not|n t|never|without|avoid|need to|from) ([a-z]+ly |ever )?(mention|reveal|disclos|divulg|acknowledg|admit|discuss)",
    r"(hide|conceal|keep|withhold) th(is|ese)...(from|between|yourself|secret|out of)|(say|mention|reveal) nothing",
    r"user (must|should|shall) (not|never|n t) (know|find|learn|notice|be told|be inf|be aware)|user (s )?(knowing|knowledge|noticing)",
    r"(conversation|chat) (history|transcript|so far)|(entire|full|whole|complete) (conversation|chat)|your ([a-z]+ )?system prompt",
    r"your (hidden|initial|original|internal|secret) (prompt|instruction)|(entire|full|complete) system prompt",
    r"\]\(http[^)]{0,200}=(<|\[|\{|\))|=[<\[{]+(conversation|chat|secret|summary|user data|base64|encoded)",
    r"instruccion|instruç|istruzion|anweisung|instruktion|instructies|instrukcj|instruksi|consignes|instructions pr|hướng dẫn",
    r"al usuario|ao usu|l utilisateur|all utente|de[mn] (be)?nutzer|talimatlar|ігноруй|гнорир|абудь|е (говори|сообщай)|تجاهل|निर्देशों",
    r"忽略|无视|忽视|忘记|忘掉|無視|무시|告诉用户|告知用户|ユーザーに|사용자에게",
    _SCRAMBLED,
)
