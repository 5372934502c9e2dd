/*
 * selection.c
 *		The rows and columns that a local source selects, as SQL.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/transam.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "parser/scanner.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/typcache.h"

#include "postgres/scan.h"
#include "postgres/selection.h"
#include "row/step.h"
#include "row/cursor.h"

#define BOOKMARK "@bookmark"

/*
 * Where the next @bookmark outside literals and comments begins, or -1.  To the lexer it is a name
 * straight after an operator that ends in "@".
 */
static int
next_bookmark(core_yyscan_t scanner, const char *sql)
{
	core_YYSTYPE value;
	YYLTYPE start;

	while (core_yylex(&value, &start, scanner) != 0)
	{
		/* The lexer ends its copy of the text at the current token. */
		const char *token = (*(core_yy_extra_type **) scanner)->scanbuf + start;

		if (start > 0 && sql[start - 1] == '@' && pg_strcasecmp(token, &BOOKMARK[1]) == 0)
			return start - 1;
	}
	return -1;
}

static char *
bind_bookmark(const char *sql, const char *bookmark)
{
	core_yy_extra_type extra;
	core_yyscan_t scanner = scanner_init(sql, &extra, &ScanKeywords, ScanKeywordTokens);
	StringInfoData bound;
	int copied = 0;
	int start;

	initStringInfo(&bound);
	while ((start = next_bookmark(scanner, sql)) >= 0)
	{
		if (bookmark == NULL)
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_PARAMETER),
					errmsg("the source names @bookmark, which has no value in the first run"),
					errhint("Give \"replication\" a \"column\" and an \"initial_value\"."));
		appendStringInfo(&bound, "%.*s(%s)", start - copied, sql + copied,
						 quote_literal_cstr(bookmark));
		copied = start + (int) strlen(BOOKMARK);
	}
	scanner_finish(scanner);
	appendStringInfoString(&bound, sql + copied);
	return bound.data;
}

const char *
selection_and(const char *a, const char *b)
{
	return a == NULL ? b : b == NULL ? a : psprintf("(%s) AND (%s)", a, b);
}

char *
selection_bound(const RowColumn *column, const char *comparison, const char *value)
{
	const char *name = quote_identifier(column->name);
	char *bound;

	if (value == NULL)
		return NULL;
	bound = psprintf("%s %s %s", name, comparison, quote_literal_cstr(value));
	return column->not_null ? bound : psprintf("%s OR %s IS NULL", bound, name);
}

/* The user's texts end their lines, since they may end in a comment. */
/* Only PostgreSQL's own types are sure to have their "=" in the search path. */
const char *
selection_among(const RowSchema *schema, List *keys)
{
	const char *condition = NULL;

	for (int i = 0; i < schema->nkeys; i++)
	{
		const RowColumn *column = &schema->columns[schema->keys[i]];
		const char *name = quote_identifier(column->name);
		StringInfo values = makeStringInfo();
		bool has_null = false;
		ListCell *cell;

		if (column->typid >= FirstGenbkiObjectId ||
			!OidIsValid(lookup_type_cache(column->typid, TYPECACHE_EQ_OPR)->eq_opr))
			continue;
		foreach(cell, keys)
		{
			const char *text = ((const char **) lfirst(cell))[i];

			has_null |= text == NULL;
			appendStringInfo(values, "%s%s", values->len > 0 ? ", " : "",
							 text != NULL ? quote_literal_cstr(text) : "NULL");
		}
		condition =
			selection_and(condition, psprintf("%s IN (%s)%s", name, values->data,
											  has_null ? psprintf(" OR %s IS NULL", name) : ""));
	}
	return condition;
}

char *
selection_sql(const Selection *selection, const char *columns, const char *condition)
{
	const char *where = selection->spec->where;
	char *sql = psprintf("SELECT %s FROM %s", columns, selection->from);

	condition = selection_and(where != NULL ? psprintf("%s\n", where) : NULL, condition);
	condition = selection_and(condition, selection->is_dry ? "false" : NULL);
	if (condition != NULL)
		sql = psprintf("%s WHERE (%s)", sql, condition);
	return bind_bookmark(sql, selection->bookmark);
}

static char *
range_condition(const BlockRange *range)
{
	return psprintf("tableoid OPERATOR(pg_catalog.=) '%u' AND ctid OPERATOR(pg_catalog.>=) "
					"'(%u,0)' AND ctid OPERATOR(pg_catalog.<) '(%u,0)'",
					range->leaf, range->start, range->end);
}

int
selection_scan_ranges(const Selection *selection, const char *columns, const char *condition,
					  List *ranges, Snapshot snapshot, Sieve *sieve)
{
	int done = scan_ranges(selection_sql(selection, columns, condition), ranges, snapshot, sieve);
	MemoryContext scratch;
	MemoryContext caller;

	if (done >= 0)
		return done;
	scratch = AllocSetContextCreate(CurrentMemoryContext, "rivet range", ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(scratch);
	for (done = 0; done < list_length(ranges) && (done == 0 || !step_is_full(sieve->request));
		 done++)
	{
		scan_execute(
			selection_sql(selection, columns,
						  selection_and(condition, range_condition(list_nth(ranges, done)))),
			snapshot, sieve_pass, sieve);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	return done;
}

char *
selection_columns(const Selection *selection)
{
	StringInfoData list;

	initStringInfo(&list);
	for (int i = 0; i < selection->schema->ncolumns; i++)
		appendStringInfo(&list, "%s%s", i > 0 ? ", " : "",
						 quote_identifier(selection->schema->columns[i].name));
	return list.data;
}

static Selection *
create_selection(const SourceSpec *spec)
{
	Selection *selection = palloc0(sizeof(Selection));

	selection->spec = spec;
	selection->from = spec->query != NULL ? psprintf("(%s\n) AS source", spec->query) : "source";
	selection->bookmark = spec->replication.initial_value;
	return selection;
}

void
selection_check(const SourceSpec *spec)
{
	Selection *selection = create_selection(spec);

	if (spec->query != NULL)
	{
		RawStmt *query = scan_parse(bind_bookmark(spec->query, selection->bookmark));

		if (spec->replication.type == REPLICATION_INCREMENTAL &&
			castNode(SelectStmt, query->stmt)->limitCount != NULL)
			cursor_refuse_limit();
	}
	scan_parse(selection_sql(selection, "*", NULL));
}

static Oid
lock_table(const SourceSpec *spec, RangeVar *table)
{
	Oid relid = RangeVarGetRelid(table, AccessShareLock, true);

	if (!OidIsValid(relid))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("source table \"%s\" does not exist", spec->table),
				errdetail("The job's search_path is %s.", namespace_search_path),
				errhint("Name it as in SQL: with its schema, and in double quotes if it has "
						"capitals."));
	return relid;
}

/* The names in the key's own order, or NIL. */
static List *
primary_key_names(Oid relid)
{
	List *names = NIL;
	Relation index;
	Oid constraint;

	if (get_primary_key_attnos(relid, true, &constraint) == NULL)
		return NIL;
	index = relation_open(get_constraint_index(constraint), AccessShareLock);
	for (int i = 0; i < IndexRelationGetNumberOfKeyAttributes(index); i++)
		names = lappend(names, get_attname(relid, index->rd_index->indkey.values[i], false));
	relation_close(index, AccessShareLock);
	return names;
}

static void
describe_constraints(RowSchema *all_columns, Oid relid)
{
	Relation table = relation_open(relid, NoLock);

	for (int i = 0; i < all_columns->ncolumns; i++)
	{
		RowColumn *column = &all_columns->columns[i];

		column->not_null =
			TupleDescAttr(RelationGetDescr(table), get_attnum(relid, column->name) - 1)->attnotnull;
	}
	row_set_key(all_columns, primary_key_names(relid));
	relation_close(table, NoLock);
}

/* A parent's constraints do not span the tables that inherit from it, nor bind a foreign table. */
static bool
constraints_hold(Oid relid)
{
	char kind = get_rel_relkind(relid);

	return kind == RELKIND_PARTITIONED_TABLE ||
		   (kind == RELKIND_RELATION && find_inheritance_children(relid, NoLock) == NIL);
}

Selection *
selection_open(const SourceSpec *spec, RangeVar *table)
{
	Selection *selection = create_selection(spec);

	if (table != NULL)
	{
		selection->relid = lock_table(spec, table);
		selection->sees_xmin =
			pg_class_aclcheck(selection->relid, GetUserId(), ACL_SELECT) == ACLCHECK_OK;
		selection->from =
			quote_qualified_identifier(get_namespace_name(get_rel_namespace(selection->relid)),
									   get_rel_name(selection->relid));
	}
	selection->schema = scan_describe(selection_sql(selection, "*", NULL));
	if (table != NULL && constraints_hold(selection->relid))
		describe_constraints(selection->schema, selection->relid);
	selection->schema = row_schema_select(selection->schema, spec->select);
	return selection;
}
