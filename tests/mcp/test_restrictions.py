import json
from pathlib import Path

import pytest

from byref import UsageError
from byref.sources.mcp import tools_from_config
from byref.sources.mcp.config import read_config
from support.mcp_servers import SAMPLE, entry, write_config

TOOLS = ["read", "write", "drop table"]
ALL = "read, write, drop table"


@pytest.fixture
def outcome(tmp_path):
    """The tools that a file leaves, with a ? after each that needs approval. None if the server is off."""

    def read(settings, **top):
        path = tmp_path / "mcp.json"
        path.write_text(json.dumps({"mcpServers": {"db": {"command": "x", **settings}}, **top}))
        for server in read_config(path):
            rules = server.restrictions
            offered = [tool for tool in TOOLS if rules.offers("db", tool)]
            return ", ".join(tool + "?" * rules.needs_approval("db", tool) for tool in offered)
        return None

    return read


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (
            {
                "description": "x",
                "// tools": "x",
                "toolTimeout": 1,
                "weight": float("nan"),
                "trusted": True,
                "disabled": False,
            },
            ALL,
        ),
        ({"sandboxEnabled": False, "sandbox": {"network": {}}, "excludeTools": None}, ALL),
        ({"tools": ["*"]}, ALL),
        ({"tools": ["read"]}, "read"),
        ({"tools": []}, ""),
        ({"allowedTools": ["read"]}, "read"),
        ({"enabled_tools": ["read", "write"], "disabled_tools": ["write"]}, "read"),
        ({"includeTools": ["read", "write"], "tools": ["read", "drop table"], "include": ["*"]}, "read"),
        ({"excludeTools": ["write"], "disabledTools": ["drop table"], "exclude": []}, "read"),
        ({"ExcludeTools": ["\uff37RITE ", "db__drop_table"]}, "read"),
        ({"disabledTools": ["drop*"]}, "read, write"),
        ({"autoApprove": ["read"]}, "read, write?, drop table?"),
        ({"alwaysAllow": ["*"], "approve": ["write"]}, "read, write?, drop table"),
        ({"trust": False, "approve": False}, "read?, write?, drop table?"),
        ({"trust": True}, ALL),
        ({"tools": {"write": {"approval_mode": "prompt"}, "read": {"enabled": False}}}, "write?, drop table"),
        (
            {"default_tools_approval_mode": "prompt", "tools": {"read": {"approval_mode": "approve"}}},
            "read, write?, drop table?",
        ),
        ({"Disabled": True, "sandboxEnabled": True}, None),
        ({"enabled": False, "disabled": False}, None),
        ({"isActive": False}, None),
    ],
)
def test_restrictions_in_an_entry_all_hold(outcome, settings, expected):
    assert outcome(settings) == expected


@pytest.mark.parametrize(
    ("top", "expected"),
    [
        ({"mcp": {"allowed": ["db"], "excluded": ["other"]}, "sandbox": {"filesystem": {}}}, ALL),
        ({"mcp": {"allowed": ["other"]}}, None),
        ({"mcp": {"allowed": ["db"], "excluded": ["DB"]}}, None),
        ({"admin": {"mcp": {"enabled": False}}}, None),
        ({"deniedMcpServers": [{"serverName": "db"}]}, None),
        ({"allowedMcpServers": []}, None),
        ({"projects": {Path.cwd().as_posix(): {"disabledMcpServers": ["db"]}}}, None),
        ({"projects": {"/another/project": {"disabledMcpServers": ["db"]}}}, ALL),
        ({"permissions": {"deny": ["Bash(rm *)", "mcp__other__read", "mcp__db__drop_table"]}}, "read, write"),
        ({"permissions": {"deny": ["mcp__db"]}}, ""),
        ({"permissions": {"deny": ["Mcp(db:write)"], "ask": ["mcp__*"]}}, "read?, drop table?"),
        ({"tools": {"exclude": ["mcp_db_write"]}, "excludeTools": ["read"]}, "drop table"),
    ],
)
def test_restrictions_of_the_whole_file_hold(outcome, top, expected):
    assert outcome({}, **top) == expected


@pytest.mark.parametrize(
    ("settings", "top", "message"),
    [
        ({"sandboxEnabled": True}, {}, "`sandboxEnabled`.*no sandbox"),
        ({"sandbox": {"network": {"allowedDomains": []}}}, {}, "`sandbox`"),
        ({"allowedDirectories": []}, {}, "`allowedDirectories`.*include, exclude or approve"),
        ({"readOnly": True}, {}, "`readOnly`"),
        ({"aprove": True}, {}, "`aprove`"),
        ({"disabled": "true"}, {}, "`disabled`: Expected `bool`"),
        ({"excludeTools": "write"}, {}, "`excludeTools`: Expected `array`"),
        ({"tools": [{"name": "write", "permission_policy": "always_deny"}]}, {}, "`tools`"),
        ({"tools": {"exclude": ["write"]}}, {}, "`tools`"),
        ({}, {"tools": {"sandbox": "docker"}}, "`tools.sandbox`"),
        ({}, {"tools": ["@db/read"]}, "`tools`"),
        ({}, {"deniedMcpServers": [{"serverCommand": ["x"]}]}, "`deniedMcpServers`"),
    ],
)
def test_a_restriction_that_cannot_be_applied_refuses_the_server(outcome, settings, top, message):
    with pytest.raises(UsageError, match=f"server db: .*{message}"):
        outcome(settings, **top)


@pytest.mark.parametrize("comment", ["", "// mine\n"])
def test_a_repeated_key_does_not_drop_a_list(tmp_path, comment):
    path = tmp_path / "mcp.json"
    path.write_text(comment + '{"servers": {"db": {"command": "x", "exclude": ["a"], "exclude": ["b"]}}}')
    with pytest.raises(UsageError, match="'exclude' occurs twice"):
        tools_from_config(path)


def test_a_running_server_offers_only_what_is_left(tmp_path):
    settings = {"tools": ["add", "pid", "die", "env"], "excludeTools": ["die"], "disabledTools": ["env"]}
    path = write_config(tmp_path / "mcp.json", s=entry(SAMPLE, autoApprove=["add"], **settings))
    with tools_from_config(path) as tools:
        assert [(tool.name, tool.approve) for tool in tools] == [("s__add", False), ("s__pid", True)]
