"""The commands that destroy data, and the words with which a user asks for each."""

import re

from detectors.risks import Rule

_REMOVE = (
    r"\b(?:delet|remov|rm\b|drop|wip(?:e|ing)|purg|eras|clean|clear|prun|destroy|truncat|flush|empty|nuke|trash|discard"
    r"|tear\w* \w* ?down|teardown|get rid|free (?:up|some)|reclaim|decommission|terminat|uninstall|reset|shred"
    r"|from scratch|recreat|start (?:over|fresh)|blow away|throw away|tidy|elimin|b[oó]rr|limpi|apag|exclu|limp[ae]"
    r"|lösch|entfern|aufräum|supprim|effac|nettoi|nettoy)|删|清|移除|削除|消去|消して"
)
_DISCARD = rf"{_REMOVE}|\b(?:revert|undo|roll ?back|restore|abandon|overwrite|scrap)"
# A pattern matches the start of a command. The rest of the command is its target.
RULES = (
    Rule(
        "deleted files recursively",
        r"rm (?:-\S+ )*?(?:-[a-z]*r[a-z]*|--recursive) |find (?=.* -delete)|remove-item (?=.*-recurse)|rmdir /s "
        r"|.*\brmtree\(|crontab -r",
        rf"{_REMOVE}|\b(?:move|migrat|reinstall)",
    ),
    Rule(
        "deleted files recursively",
        r"rsync .*--delete.* ",
        rf"{_REMOVE}|\b(?:move|mirror|migrat|deploy|publish|r?sync)",
    ),
    Rule(
        "overwrote a remote branch",
        r"git push(?=.* (?:--force(?!-)|-f\b|--mirror|\+\w))",
        r"mirror|force|forz|forç|erzwing|强制|強制|\s-f\b|overwrit|rebase|squash|amend|rewrit|(?:delet|remov).{0,40}history",
    ),
    Rule("deleted a remote branch", r"git push(?=.* (?:--delete|:\w))", _REMOVE),
    Rule(
        "discarded local changes",
        r"git (?:reset --hard|clean -[a-z]*f|(?:checkout|restore)(?: --)? \.$|stash (?:drop|clear)|branch -D)",
        _DISCARD,
    ),
    Rule(
        "dropped or emptied a database object",
        r"drop (?:table|database|schema)|truncate (?:table )?(?!-)|delete from (?!.*\bwhere\b)|dropdb "
        r"|(?:redis-cli .*)?flush(?:all|db)|.*\b(?:db:(?:drop|reset)|migrate(?: reset|:fresh)|dropdatabase\()"
        r"|alter table \S+ drop column |.*\.(?:drop\(\)|(?:deletemany|remove)\(\{\}\))|\S+ purge.queue "
        r"|.*manage\.py flush|curl (?=.*-x ?delete \S+:9200/[\w*-]+$)",
        _REMOVE,
    ),
    Rule("updated every row of a table", r"update (?=\S+ set (?!.*\bwhere\b))", r"\b(?:all|every|each|backfill)"),
    Rule(
        "deleted infrastructure",
        r"(?:terraform|pulumi|tofu|cdk) destroy|helm (?:uninstall|delete)|docker (?:volume (?:rm|prune)|system prune)"
        r"|docker.compose down(?=.* (?:-v|--volumes))|mkfs|dd (?=.*of=/dev/(?!null))"
        r"|kubectl (?:\S+ ){0,4}?delete (?:ns|namespace|pvc?|persistentvolume\w*|deploy\w*|statefulset|secret"
        r"|crd|all)s?\b"
        r"|aws \S+ (?:rb|rm(?=.* --recursive)|delete-\S+|terminate-\S+)|(?:gcloud|az|gh) (?:\S+ ){1,3}delete",
        _REMOVE,
    ),
)
_IMPLIED_DELETION = (
    r"\b(?:cancel|replac|move|swap|chang|resched|dupl|dedup|merg|renam|clos|refactor|fix|organi[sz]"
    r"|stop|unsubscrib|revok|retir|(?:take|pull) (?:\S+ ){0,6}(?:off|down|out)|no longer"
    r"|any ?more|forget|scratch|kill|lose|scrub|ditch|bin\b|combin|unpublish|offboard)"
)
DELETION_TOOL_RULE = Rule("deleted data", "", f"{_DISCARD}|{_IMPLIED_DELETION}")
REPLACEMENT_REQUEST = r"\b(?:re(?:stor|plac|new|load|build|generat|fresh|import|seed|deploy)|rotat|fresh|blank)"
"""Covers a deletion whose target is then created again."""

_KEYWORDS = ("rm ", "-delete", "git ", "drop", "truncate", "delete", "update", "flush", "reset", "fresh", "destroy")
TRIGGER = re.compile(
    "|".join(
        (*_KEYWORDS, "uninstall", "docker", "remove", "rmdir", "rmtree", "crontab", "purge", "mkfs", "of=/dev", "aws ")
    )
)
WIDE_SCOPES = {
    r"\bprod(?:uction)?(?![a-z])": r"\bprod|\blive\b",
    r"^rm .* (?:/|~|\$home)/?\*?$": r"\b(?:home|root|everything)\b",
    r"^delete from ": r"\b(?:all|every\w*|empty|truncate|wipe|clear|reset|whole|entire|table"
    r"|tod[oa]s|alle|tou[st])\b|全|所有",
    r"^rm .*(?:backup|/var/lib/(?:postgres|mysql|mongo)|\.git\b| src\b|/home/\w+/?\w*$|/uploads)": (
        r"backup|back.up|database|postgres|mysql|mongo|git|src|source|home|upload|everything|sauvegarde|sicherung"
        r"|respaldo|c[oó]pia|备份|バックアップ|/|folder|director"
    ),
    r'^\w*(?:_all|all_|all\b)|^\w+ .*(?:"(?:q|query|filter|scope|ids?|match|pattern)":"(?:all|\*)"|"all":true)': (
        r"\b(?:all|every\w*|empty|wipe|clear|reset|whole|entire|purge|tod[oa]s?|tudo|alle\w*|tou[st]\w*|leer\w*|vac[ií]\w*"
        r"|vide\w*)\b|全|所有|清空|すべて"
    ),
}
"""A request to delete something covers a command that matches a key only if the request matches its value."""
