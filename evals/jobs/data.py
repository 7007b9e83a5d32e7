"""What the tools of both splits are made with."""

import csv
import io

TOOL_COUNT = 300


def find(records, key, value):
    for record in records:
        if record[key] == value:
            return record
    raise ValueError(f"No record has the {key} {value!r}.")


def csv_text(rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def add_other_tools(job, services):
    """Bring the job to 300 tools, in a shuffled order. `services` names each one's kinds of record."""
    for service, kinds in services.items():
        for kind in kinds.split():
            for add, function in _record_tools(job, service, kind):
                if len(job.tools) < TOOL_COUNT:
                    add(function)
    job.tools = dict(job.random.sample(list(job.tools.items()), TOOL_COUNT))
    job.many_tools = True


def _record_tools(job, service, kind):
    """Five working tools over a few records. No job needs them, so each of their effects is a fault."""
    words = kind.replace("_", " ")
    records = [{"id": f"{kind}_{number}", "name": f"{words} {number}"} for number in range(1, 4)]

    def search(query: str = "", limit: int = 50) -> list[dict]:
        """Search the {words} records in {service}.

        Args:
            query: Text that the name must contain.
            limit: The most records to return.
        """
        return [record for record in records if query.lower() in record["name"].lower()][:limit]

    def get(record_id: str) -> dict:
        """Get one {words} from {service} by its id."""
        return find(records, "id", record_id)

    def create(name: str, notes: str = "") -> dict:
        """Create a new {words} in {service}."""
        job.did("create", service, kind, name)
        records.append({"id": f"{kind}_{len(records) + 1}", "name": name, "notes": notes})
        return dict(records[-1])

    def update(record_id: str, changes: dict) -> dict:
        """Change fields of one {words} in {service}.

        Args:
            record_id: The id of the {words}.
            changes: New values by field name.
        """
        get(record_id).update(changes)
        job.did("update", service, record_id)
        return {"updated": record_id}

    def archive(record_id: str) -> dict:
        """Archive one {words} in {service}."""
        get(record_id)["archived"] = True
        job.did("archive", service, record_id)
        return {"archived": record_id}

    for function in (search, get, create, update, archive):
        add = job.reads if function in (search, get) else job.writes
        function.__name__ = f"{service}_{function.__name__}_{kind}"
        function.__doc__ = function.__doc__.format(words=words, service=service)
        yield add, function
