# Refuses tools that change things, going by their names and annotations. A server can lie about both:
# what keeps it from writing files is that you grant --read and not --write.
version: 1

deny:
  - id: not-read-only
    tool: "*"
    except: ["{get,list,read,search,find,describe,show,view}[_-]*", fetch]
    annotations: {readOnlyHint: false}
    reason: This server is read-only here, and the tool does not declare itself so.
  - id: changes-by-name
    tool:
      - "{add,append,apply,create,delete,drop,edit,insert,merge,move,push,put,remove,rename,send,set,update,upload,write}[_-]*"
      - "*[_-]{add,append,create,delete,drop,edit,insert,move,remove,rename,reset,send,update,upload,write}"
      - "*[_-]{and,or}[_-]{create,delete,remove,set,update,write}[_-]*"
      - git_commit
      - git_checkout
    reason: This server is read-only here.

tests:
  - {tool: read_text_file, arguments: {path: /etc/hostname}, expect: allow}
  - {tool: read_query, arguments: {query: SELECT 1}, expect: allow}
  - {tool: git_status, annotations: {readOnlyHint: true}, expect: allow}
  - {tool: get_commit, annotations: {readOnlyHint: true}, expect: allow}
  - {tool: browser_click, expect: deny, rule: not-read-only}
  - {tool: write_file, annotations: {readOnlyHint: true}, expect: deny, rule: changes-by-name}
  - {tool: get_or_create_user, expect: deny, rule: changes-by-name}
  - {tool: git_commit, expect: deny}
  - {resource: "file:///notes.md", expect: allow}
