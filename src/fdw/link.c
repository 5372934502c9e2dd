/*
 * link.c
 *		A backend's connections to Spanner, kept from one statement to the next.
 *
 * A link serves one role on one server, for as long as the options of both stay the same.  It is
 * never repaired, only retired: it then takes no new lease, and closes with its last.  A lease that
 * an error cuts off retires its link, which frees whatever its queries had left there.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "base/text.h"
#include "fdw/link.h"
#include "net/loop.h"
#include "spanner/stream.h"

/* Firewalls forget a silent connection without telling either end. */
#define MAX_IDLE_MS (5 * 60 * 1000)

/* The idle rule cannot end a busy link, whose descriptions would then pile up. */
#define MAX_AGE_MS (60 * 60 * 1000)
#define MAX_DESCRIPTION_AGE_MS (60 * 1000)

typedef struct Link
{
	dlist_node node;
	MemoryContext context;
	Server *server;
	const char *signature;
	SpannerClient *client; /* only lends its connection and session */
	dlist_head leases;
	bool is_retired;
	int64 opened_at;
	int64 used_at;

	bool knows_dialect;
	SpannerDialect dialect;
	List *tables; /* of RemoteTable */
} Link;

struct Lease
{
	dlist_node node;
	Link *link; /* NULL once it has ended */
	const void *statement;
	Spanner__Time *read_time;
	MemoryContextCallback on_reset;
};

static dlist_head links = DLIST_STATIC_INIT(links);

static void
close_if_done(Link *link)
{
	if (!link->is_retired || !dlist_is_empty(&link->leases))
		return;
	dlist_delete(&link->node);
	MemoryContextDelete(link->context);
}

static void
release(Lease *lease)
{
	Link *link = lease->link;

	lease->link = NULL;
	dlist_delete(&lease->node);
	link->used_at = loop_now();
	close_if_done(link);
}

static void
abandon(void *argument)
{
	Lease *lease = argument;

	if (lease->link == NULL)
		return;
	lease->link->is_retired = true;
	release(lease);
}

void
lease_end(Lease *lease)
{
	/* Tells Spanner of cancelled queries now: an idle backend does not turn the loop. */
	loop_wait(loop_now());
	release(lease);
}

static char *
signature_of(const Server *server)
{
	return psprintf("%s %s", server->name,
					nodeToString(list_make2(server->options, server_mapping_options(server))));
}

/* Retires the outdated links on the way. */
static Link *
find_link(const Server *server, const char *signature)
{
	int64 now = loop_now();
	Link *found = NULL;
	dlist_mutable_iter iter;

	dlist_foreach_modify(iter, &links)
	{
		Link *link = dlist_container(Link, node, iter.cur);
		bool is_ours = link->server->oid == server->oid && link->server->role == server->role;

		if ((is_ours && strcmp(link->signature, signature) != 0) ||
			now - link->used_at > MAX_IDLE_MS || now - link->opened_at > MAX_AGE_MS ||
			!SearchSysCacheExists1(FOREIGNSERVEROID, ObjectIdGetDatum(link->server->oid)))
			link->is_retired = true;
		if (is_ours && !link->is_retired)
			found = link;
		close_if_done(link);
	}
	return found;
}

static Link *
open_link(const Server *server, const char *signature)
{
	static const SpannerReadOptions options = {PRIORITY_LOW, .for_foreign_table = true};
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "Spanner link", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Link *link = palloc0(sizeof(Link));

	link->context = context;
	link->server = server_open_as(server->oid, server->role);
	link->signature = pstrdup(signature);
	link->client = spanner_client_create(link->server, &options);
	link->opened_at = link->used_at = loop_now();
	dlist_init(&link->leases);
	MemoryContextSwitchTo(caller);

	MemoryContextSetParent(context, TopMemoryContext);
	dlist_push_head(&links, &link->node);
	return link;
}

/* All the databases behind one endpoint go by one clock. */
static Spanner__Time *
statement_time(const Server *server, const void *statement)
{
	dlist_iter outer;
	dlist_iter inner;

	dlist_foreach(outer, &links)
	{
		Link *link = dlist_container(Link, node, outer.cur);

		if (!text_equal(server_option(link->server, "endpoint"), server_option(server, "endpoint")))
			continue;
		dlist_foreach(inner, &link->leases)
		{
			Lease *lease = dlist_container(Lease, node, inner.cur);

			if (statement != NULL && lease->statement == statement)
				return lease->read_time;
		}
	}
	return palloc0(sizeof(Spanner__Time));
}

Lease *
lease_begin(Oid server_oid, Oid role, const void *statement)
{
	Server *server = server_open_as(server_oid, role);
	char *signature = signature_of(server);
	Lease *lease = palloc0(sizeof(Lease));

	lease->statement = statement;
	lease->read_time = statement_time(server, statement);
	lease->link = find_link(server, signature);
	if (lease->link == NULL)
		lease->link = open_link(server, signature);
	dlist_push_tail(&lease->link->leases, &lease->node);
	lease->on_reset = (MemoryContextCallback){.func = abandon, .arg = lease};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &lease->on_reset);
	return lease;
}

SpannerClient *
lease_client(Lease *lease)
{
	return spanner_client_borrow(lease->link->client, lease->read_time);
}

SpannerDialect
lease_dialect(Lease *lease)
{
	Link *link = lease->link;

	if (!link->knows_dialect)
		link->dialect = spanner_find_dialect(lease_client(lease));
	link->knows_dialect = true;
	return link->dialect;
}

static RemoteTable *
describe(Lease *lease, const char *spelling)
{
	RemoteTable *remote = palloc0(sizeof(RemoteTable));
	SpannerClient *client;
	SpannerStatement plan = {.plan_only = true};

	remote->dialect = lease_dialect(lease);
	remote->spelling = pstrdup(spelling);
	remote->described_at = loop_now();

	client = lease_client(lease);
	remote->table = spanner_find_table(client, remote->dialect, spelling);
	plan.sql = psprintf("SELECT * FROM %s", remote->table->sql_name);
	spanner_stream_close(spanner_stream_open(client, &plan, NULL, &remote->row_type));

	remote->columns = row_schema_create(remote->row_type->nfields);
	for (int i = 0; i < remote->row_type->nfields; i++)
		row_schema_set(remote->columns, i, text_from_utf8(remote->row_type->fields[i].name),
					   UNKNOWNOID, -1);
	row_adopt_constraints(remote->columns, remote->table->columns);
	return remote;
}

/* An outdated description stays until the link closes, as a scan may still be using it. */
RemoteTable *
lease_describe(Lease *lease, const char *spelling)
{
	Link *link = lease->link;
	MemoryContext context;
	MemoryContext caller;
	RemoteTable *remote;
	ListCell *cell;

	foreach(cell, link->tables)
	{
		remote = lfirst(cell);
		if (strcmp(remote->spelling, spelling) != 0)
			continue;
		if (!remote->is_doubtful && loop_now() - remote->described_at < MAX_DESCRIPTION_AGE_MS)
			return remote;
		link->tables = foreach_delete_current(link->tables, cell);
	}

	context = AllocSetContextCreate(CurrentMemoryContext, "Spanner table", ALLOCSET_SMALL_SIZES);
	caller = MemoryContextSwitchTo(context);
	remote = describe(lease, spelling);
	MemoryContextSetParent(context, link->context);
	MemoryContextSwitchTo(link->context);
	link->tables = lappend(link->tables, remote);
	MemoryContextSwitchTo(caller);
	return remote;
}

void
lease_doubt_tables(Lease *lease)
{
	lease->link->tables = NIL;
}
