/*
 * catalog.c
 *		Access to the tables in schema "rivet".
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/hsearch.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "job/catalog.h"

typedef struct KeptPlan
{
	const char *sql;
	SPIPlanPtr plan;
} KeptPlan;

static Oid
catalog_owner(void)
{
	Oid schema = get_namespace_oid("rivet", false);

	return GetSysCacheOid1(NAMESPACEOID, Anum_pg_namespace_nspowner, ObjectIdGetDatum(schema));
}

static List *
copy_result(MemoryContext context)
{
	MemoryContext previous = MemoryContextSwitchTo(context);
	List *rows = NIL;

	for (uint64 i = 0; SPI_tuptable != NULL && i < SPI_processed; i++)
	{
		TupleDesc desc = SPI_tuptable->tupdesc;
		char **row = palloc(sizeof(char *) * desc->natts);

		for (int column = 0; column < desc->natts; column++)
			row[column] = SPI_getvalue(SPI_tuptable->vals[i], desc, column + 1);
		rows = lappend(rows, row);
	}
	MemoryContextSwitchTo(previous);
	return rows;
}

static SPIPlanPtr
plan_for(const char *sql, int nparams, Oid *types)
{
	static HTAB *plans;
	HASHCTL control = {.keysize = sizeof(sql), .entrysize = sizeof(KeptPlan)};
	const KeptPlan *kept;
	SPIPlanPtr plan;

	if (plans == NULL)
		plans = hash_create("rivet catalog plans", 32, &control, HASH_ELEM | HASH_BLOBS);
	if (nparams > 0 && (kept = hash_search(plans, &sql, HASH_FIND, NULL)) != NULL)
		return kept->plan;
	plan = SPI_prepare(sql, nparams, types);
	if (nparams > 0 && SPI_keepplan(plan) == 0)
		((KeptPlan *) hash_search(plans, &sql, HASH_ENTER, NULL))->plan = plan;
	return plan;
}

static List *
execute(const char *sql, const char **params, int nparams)
{
	MemoryContext caller = CurrentMemoryContext;
	Oid *types;
	Datum *values;
	char *nulls;
	List *rows;
	int result;

	SPI_connect();
	types = palloc(sizeof(Oid) * nparams);
	values = palloc(sizeof(Datum) * nparams);
	nulls = palloc(nparams);
	for (int i = 0; i < nparams; i++)
	{
		types[i] = TEXTOID;
		values[i] = params[i] != NULL ? CStringGetTextDatum(params[i]) : (Datum) 0;
		nulls[i] = params[i] != NULL ? ' ' : 'n';
	}

	/* Under REPEATABLE READ the caller's snapshot could hide what a run has since stored. */
	PushActiveSnapshot(GetTransactionSnapshot());
	result = SPI_execute_snapshot(plan_for(sql, nparams, types), values, nulls, GetLatestSnapshot(),
								  InvalidSnapshot, false, true, 0);
	if (result < 0)
		elog(ERROR, "could not execute \"%s\": %s", sql, SPI_result_code_string(result));

	/* Reading a TOASTed value needs a snapshot, and the caller may have none. */
	rows = copy_result(caller);
	PopActiveSnapshot();
	SPI_finish();
	return rows;
}

static void
set_for_statement(const char *name, const char *value)
{
	set_config_option(name, value, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
}

/* An error needs no clean-up here: aborting restores the user and the settings. */
List *
catalog_execute(const char *sql, const char **params, int nparams)
{
	Oid user;
	int security;
	int settings;
	List *rows;

	GetUserIdAndSecContext(&user, &security);
	SetUserIdAndSecContext(catalog_owner(),
						   security | SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION);
	settings = NewGUCNestLevel();
	set_for_statement("search_path", "pg_catalog, pg_temp");

	/* A plan that was made for an empty table must still serve when a run has filled it. */
	set_for_statement("enable_seqscan", "off");
	set_for_statement("jit", "off");

	rows = execute(sql, params, nparams);

	AtEOXact_GUC(false, settings);
	SetUserIdAndSecContext(user, security);
	return rows;
}

List *
catalog_column(List *rows)
{
	List *values = NIL;
	ListCell *cell;

	foreach(cell, rows)
		values = lappend(values, ((char **) lfirst(cell))[0]);
	return values;
}

char *
catalog_int(int64 value)
{
	return psprintf(INT64_FORMAT, value);
}
