from dataclasses import replace

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor import InputError
from monitor.incidents import SHIPPED_RULES, City, Correlator
from monitor.incidents.inputs import build_correlator, load_rules, read_dependencies, read_valves
from tests.incidents.town import NETWORKS, Story

VALVES = pd.DataFrame(
    [("town", "V1", "z", "j2"), ("town", "V2", "w", "j3"), ("town", "V3", "x", "j1")],
    columns=["network", "valve", "link", "node"],
)


def correlator(rules=SHIPPED_RULES, feeds=(("P1", "a"), ("P2", "a"))):
    rows = [("town", pump, "grid", bus) for pump, bus in feeds]
    table = pd.DataFrame(rows, columns=["network", "link", "supply_network", "supply_node"])
    return Correlator(City(NETWORKS, read_dependencies(table, NETWORKS), read_valves(VALVES, NETWORKS)), rules)


def about(events, element):
    (event,) = (event for event in events if event.finding.candidates[0].element == element)
    return event


def test_an_incident_follows_its_outages_from_endangered_to_cut_off_and_back():
    agent, story = correlator(), Story()
    assert agent.take(story.trip("b-spur")) == []
    raised = about(agent.take(first := story.trip("G-a")), "town/P1")
    evidence = raised.finding.evidence
    assert (raised.label, evidence["supply"], evidence["causes"]) == ("incident.raised", "endangered", [first.subject])
    assert evidence["hangs_on"] == ["grid/a-b", "grid/b-G"]
    assert evidence["tanks"] == [{"tank": "T", "hours": 6}]
    assert raised.finding.measures == {"demand_at_risk_m3h": 100, "storage_left_h": 6}

    worse = about(agent.take(second := story.trip("a-b")), "town/P1")
    assert (worse.subject, worse.label) == (raised.subject, "incident.updated")
    assert worse.finding.evidence["supply"] == "cut_off"
    assert worse.finding.evidence["causes"] == [first.subject, second.subject]
    assert about(agent.take(story.end(first)), "town/P1").finding.evidence["supply"] == "endangered"
    assert [event.label for event in agent.take(story.end(second))] == ["incident.cleared"] * 2


def test_no_tank_is_at_risk_while_another_pump_runs():
    (incident,) = correlator(feeds=[("P1", "spur")]).take(Story().trip("b-spur"))
    assert (incident.finding.evidence["supply"], incident.finding.evidence["tanks"]) == ("cut_off", [])


def test_a_second_feed_keeps_a_pump_safe():
    assert correlator(feeds=[("P1", "spur"), ("P1", "a")]).take(Story().trip("b-spur")) == []


@pytest.mark.parametrize(("chance", "incidents"), [(0.1, 0), (0.4, 2)])
def test_a_doubtful_line_counts_by_its_probability(chance, incidents):
    events = correlator().take(Story().begin("grid", "outage", {"b-spur": 1 - chance, "G-a": chance}))
    assert [event.finding.candidates[0].probability for event in events] == [chance] * incidents


def test_only_water_anomalies_that_follow_are_linked_to_the_outage():
    agent, story = correlator(), Story()
    agent.take(story.begin("town", "blockage", {"x": 1.0}))
    agent.take(story.trip("G-a"))
    later = story.begin("town", "sensor_fault", {"logger": 1.0})
    assert about(agent.take(later), "town/P2").finding.evidence["consequences"] == [later.subject]


def test_an_incident_is_acknowledged_with_its_causes():
    agent, outage = correlator(), Story().trip("G-a")
    agent.take(outage)
    assert [event.acknowledged for event in agent.take(replace(outage, id="2", acknowledged=True))] == [True, True]


def test_a_located_leak_gets_its_valves_and_the_demand_beyond_them():
    agent, story = correlator(), Story()
    assert agent.take(story.begin("town", "leak", {"z": 0.5}, located=False)) == []
    (incident,) = agent.take(leak := story.begin("town", "leak", {"z": 0.7, "w": 0.3}))
    assert incident.finding.evidence["valves"] == ["V1", "V2"]
    assert incident.finding.measures == {"demand_cut_off_m3h": 70}
    assert incident.finding.candidates[0].probability == 0.7
    assert [event.label for event in agent.take(story.end(leak))] == ["incident.cleared"]
    (beside_tank,) = agent.take(story.begin("town", "leak", {"y": 1.0}))
    assert beside_tank.finding.evidence["summary"].endswith("close V1, V3 and shut off T")


@given(st.lists(st.sampled_from(["G-a", "a-b", "b-G", "b-spur"]), max_size=8), st.data())
def test_a_restart_at_any_point_sends_the_same_events(switchings, data):
    story, out, causes = Story(), {}, []
    for line in switchings:
        causes.append(story.end(out.pop(line)) if line in out else out.setdefault(line, story.trip(line)))
    steady = correlator()
    expected = [incident for event in causes for incident in steady.take(event)]
    sent = data.draw(st.integers(0, len(expected)))
    restarted, topic = correlator(), causes + expected[:sent]
    restarted.recall(iter(topic))
    assert expected[:sent] + [incident for event in topic for incident in restarted.take(event)] == expected


def test_a_users_rule_runs_beside_ours_and_its_failure_silences_nothing(tmp_path):
    (tmp_path / "rules.py").write_text(
        "from monitor.incidents import Incident\n"
        "def large_leak(city):\n"
        "    for leak in city.anomalies('leak'):\n"
        "        if leak.finding.measures['flow_m3h'] > 50:\n"
        "            yield Incident(city.suspects(leak)[0][0], 'A large leak', [leak])\n"
        "RULES = [large_leak]\n"
    )
    agent, story = correlator([*SHIPPED_RULES, *load_rules(tmp_path / "rules.py")]), Story()
    events = agent.take(story.begin("town", "leak", {"z": 1.0}, flow_m3h=80))
    assert sorted(event.finding.evidence["rule"] for event in events) == ["large_leak", "leak_isolation"]
    assert len({event.subject for event in events}) == 2
    assert [event.label for event in agent.take(story.begin("town", "leak", {"w": 1.0}))] == ["incident.raised"]
    assert (agent.failing, len(agent.book.anomalies)) == ({"large_leak"}, 3)


def test_faulty_tables_and_rules_are_refused_with_every_cause(tmp_path):
    with pytest.raises(InputError, match=r"(?s)row 0: town has no link 'P9'.*row 1: grid has no node 'c'"):
        correlator(feeds=[("P9", "a"), ("p1", "c")])
    with pytest.raises(InputError, match=r"(?s)ends at 'j2' and 'j3'.*no model is named 'city'"):
        read_valves(VALVES.assign(node=["j4", "j3", "j1"], network=["town", "city", "town"]), NETWORKS)
    (tmp_path / "rules.py").write_text("def rule(city): ...\n")
    with pytest.raises(InputError, match="RULES = "):
        load_rules(tmp_path / "rules.py")


def test_a_water_disturbance_on_a_link_is_a_consequence_of_an_outage():
    agent, story = correlator(), Story()
    for line in ("G-a", "a-b"):
        agent.take(story.trip(line))
    assert agent.take(story.begin("town", "disturbance", {}, located=False)) == []
    stopped = story.begin("town", "disturbance", {"P1": 0.9})
    assert about(agent.take(stopped), "town/P1").finding.evidence["consequences"] == [stopped.subject]


def test_a_leak_in_a_district_has_a_suspect_and_no_valves_to_close():
    agent, leak = correlator(), Story().begin("town", "leak", {"j3": 1.0})
    assert (agent.take(leak), agent.failing) == ([], set())
    assert [(asset.role, asset.id) for asset, _ in agent.city.suspects(leak)] == [("node", "j3")]


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        (None, "nothing to raise incidents from"),
        ("1 / 0", "fails: ZeroDivisionError"),
        ("def leak_isolation(city): ...\nRULES = [leak_isolation]", "more than one is called leak_isolation"),
    ],
)
def test_an_agent_does_not_start_without_usable_rules(tmp_path, rules, cause):
    (tmp_path / "rules.py").write_text(rules or "")
    with pytest.raises(InputError, match=cause):
        build_correlator(NETWORKS, None, None, [tmp_path / "rules.py"] * bool(rules))


def test_valves_need_names_of_their_own_and_a_supply_another_network():
    with pytest.raises(InputError, match="row 1: each valve needs a name of its own"):
        read_valves(VALVES.assign(valve="V1"), NETWORKS)
    own = {"network": ["town"], "link": ["P1"], "supply_network": ["town"], "supply_node": ["j1"]}
    with pytest.raises(InputError, match="must be in another network"):
        read_dependencies(pd.DataFrame(own), NETWORKS)


def test_an_inflow_does_not_make_up_for_the_demand_that_is_cut_off():
    town = NETWORKS["town"]
    nodes = tuple(replace(node, demand=-500) if node.id == "j4" else node for node in town.nodes)
    usual, story = correlator().city, Story()
    agent = Correlator(
        City(NETWORKS | {"town": replace(town, nodes=nodes)}, usual.dependencies, usual.valves.values()), SHIPPED_RULES
    )
    assert agent.take(story.begin("town", "leak", {"z": 1.0}))[0].finding.measures == {"demand_cut_off_m3h": 30}
    assert about(agent.take(story.trip("G-a")), "town/P1").finding.measures["demand_at_risk_m3h"] == 60


def test_the_city_holds_only_the_present_candidates_of_its_own_networks_anomalies():
    city, story = correlator().city, Story()
    leak = story.begin("town", "leak", {"z": 1.0})
    assert city.note(leak)
    assert not city.note(replace(leak, source="/water/village"))
    city.note(story.end(leak))
    assert (city.anomalies(), leak.subject in city.graph) == ([], False)


def test_either_table_alone_is_enough_for_an_agent(tmp_path):
    VALVES.to_csv(valves := tmp_path / "valves.csv", index=False)
    (feeds := tmp_path / "feeds.csv").write_text("network,link,supply_network,supply_node\ntown,P1,grid,spur\n")
    story = Story()
    events = story.trip("b-spur"), story.begin("town", "leak", {"z": 1.0})
    for tables, rule in (((feeds, None), "supply_at_risk"), ((None, valves), "leak_isolation")):
        agent = build_correlator(NETWORKS, *tables, [])
        assert {incident.finding.evidence["rule"] for event in events for incident in agent.take(event)} == {rule}


def test_a_rules_file_that_is_absent_is_not_said_to_fail(tmp_path):
    with pytest.raises(InputError, match=r"^the rules file \S+ does not exist$"):
        load_rules(tmp_path / "rules.py")


def test_an_outage_is_not_blamed_for_a_supply_that_the_model_has_cut_off():
    links = tuple(replace(link, out_of_service=link.id == "b-spur") for link in NETWORKS["grid"].links)
    networks = NETWORKS | {"grid": replace(NETWORKS["grid"], links=links)}
    agent = Correlator(City(networks, correlator(feeds=[("P1", "spur")]).city.dependencies), SHIPPED_RULES)
    assert (agent.take(Story().trip("G-a")), agent.failing) == ([], set())
