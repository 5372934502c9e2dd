/*
 * digest.c
 *		Counting and summing rows of this database.
 */
#include "postgres.h"

#include <openssl/evp.h>

#include "catalog/namespace.h"
#include "miscadmin.h"
#include "port/pg_bswap.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "postgres/convert.h"
#include "postgres/digest.h"
#include "postgres/scan.h"
#include "row/cursor.h"

typedef struct Digest
{
	const Probe *probe;
	List *terms; /* the keys, and then those to hash */
	RowSchema *schema;
	Conversion **conversions;
	Row row;
	StringInfoData text;
	EVP_MD_CTX *hasher;
	MemoryContext context;
	MemoryContext row_context;

	/* Either of the two. */
	Tally *tallies;
	List *sample;
	int64 step;
	int limit;
} Digest;

static const char *
source_column_sql(const Side *side, const char *name)
{
	return quote_identifier(name);
}

Side *
digest_source_side(const Selection *selection)
{
	const SourceSpec *spec = selection->spec;
	Side *side = palloc(sizeof(Side));
	const char *floor = NULL;

	if (spec->replication.initial_value != NULL)
	{
		const RowColumn *column =
			&selection->schema
				 ->columns[row_find_column(selection->schema, spec->replication.column)];
		ReadRequest first = {0};

		floor = selection_bound(column, ">",
								cursor_lower_bound(cursor_begin(spec, &first, column, 0, true)));
	}
	*side = (Side){SIDE_LOCAL,
				   psprintf("(%s)", selection_sql(selection, selection_columns(selection), floor)),
				   source_column_sql};
	return side;
}

typedef struct TargetSide
{
	Side base;
	Oid relid;
} TargetSide;

/* A generated column need not equal the source's. */
static const char *
target_column_sql(const Side *side, const char *name)
{
	Oid relid = ((const TargetSide *) side)->relid;

	return get_attgenerated(relid, get_attnum(relid, name)) ? NULL : quote_identifier(name);
}

Side *
digest_target_side(RangeVar *table)
{
	TargetSide *side = palloc(sizeof(TargetSide));
	Oid relid = RangeVarGetRelid(table, AccessShareLock, true);

	*side = (TargetSide){{SIDE_MISSING}, relid};
	if (OidIsValid(relid))
	{
		const char *name = quote_qualified_identifier(get_namespace_name(get_rel_namespace(relid)),
													  get_rel_name(relid));

		side->base = (Side){SIDE_LOCAL, name, target_column_sql,
							.schema = scan_describe(psprintf("SELECT * FROM %s", name))};
	}
	return &side->base;
}

/* Returns false for a value that a run would refuse.  It is then NULL. */
static bool
convert(Digest *digest, int index)
{
	bool *isnull = &digest->row.isnull[index];
	bool was_null = *isnull;

	if (digest->conversions[index] == NULL)
		return true;
	conversion_apply(digest->conversions[index], digest->schema, &digest->row, index,
					 &digest->row.values[index], isnull);
	return *isnull == was_null ||
		   ((Term *) list_nth(digest->terms, index))->column->null_if_invalid;
}

/* Returns NIL if it has a NULL. */
static List *
read_key(Digest *digest)
{
	List *key = NIL;

	for (int i = 0; i < list_length(digest->probe->keys); i++)
	{
		char *text;

		convert(digest, i);
		text = digest->row.isnull[i]
				   ? NULL
				   : checksum_key_text(list_nth(digest->terms, i), digest->row.values[i]);
		if (text == NULL)
			return NIL;
		key = lappend(key, text);
	}
	return key;
}

static int
find_slice(const Probe *probe, List *key)
{
	List *bounds = probe->slicing->bounds;
	int low = 0;
	int high = list_length(bounds);

	if (key == NIL && probe->keys != NIL)
		return high + 1;
	while (low < high)
	{
		int middle = (low + high) / 2;

		if (checksum_compare_keys(probe->keys, key, list_nth(bounds, middle)) < 0)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

pg_noreturn static void
fail_to_hash(void)
{
	ereport(ERROR, errcode(ERRCODE_INTERNAL_ERROR), errmsg("OpenSSL could not compute SHA-256"));
}

static uint64
hash_row(Digest *digest)
{
	StringInfo text = &digest->text;
	int first = list_length(digest->probe->keys);
	uint64 words[EVP_MAX_MD_SIZE / sizeof(uint64)];

	resetStringInfo(text);
	appendStringInfoCharMacro(text, '(');
	for (int i = first; i < list_length(digest->terms); i++)
	{
		if (i > first)
			appendStringInfoCharMacro(text, ',');
		if (!convert(digest, i))
			appendStringInfoChar(text, '!');
		checksum_append_text(text, list_nth(digest->terms, i), digest->row.values[i],
							 digest->row.isnull[i]);
	}
	appendStringInfoCharMacro(text, ')');

	if (!EVP_DigestInit_ex(digest->hasher, NULL, NULL) ||
		!EVP_DigestUpdate(digest->hasher, text->data, text->len) ||
		!EVP_DigestFinal_ex(digest->hasher, (unsigned char *) words, NULL))
		fail_to_hash();
	return pg_ntoh64(words[0]) >> (64 - 4 * CHECKSUM_HEX_DIGITS);
}

static void
keep_key(Digest *digest, List *key)
{
	List *copy = NIL;
	ListCell *cell;

	MemoryContextSwitchTo(digest->context);
	foreach(cell, key)
		copy = lappend(copy, pstrdup(lfirst(cell)));
	digest->sample = lappend(digest->sample, copy);
}

static void
receive_row(Datum *values, bool *isnull, void *argument)
{
	Digest *digest = argument;
	MemoryContext executor = MemoryContextSwitchTo(digest->row_context);
	List *key;
	int slice;

	CHECK_FOR_INTERRUPTS();
	memcpy(digest->row.values, values, sizeof(Datum) * digest->schema->ncolumns);
	memcpy(digest->row.isnull, isnull, sizeof(bool) * digest->schema->ncolumns);
	digest->row.number++;
	key = read_key(digest);
	slice = find_slice(digest->probe, key);

	if (digest->probe->slicing->is_wanted[slice])
	{
		if (digest->tallies != NULL)
		{
			digest->tallies[slice].rows++;
			digest->tallies[slice].sum += hash_row(digest);
		}
		else if (key != NIL && list_length(digest->sample) < digest->limit &&
				 hash_row(digest) % digest->step == 0)
			keep_key(digest, key);
	}
	MemoryContextSwitchTo(executor);
	MemoryContextReset(digest->row_context);
}

/* Returns the select list. */
static char *
plan_terms(Digest *digest)
{
	StringInfo list = makeStringInfo();
	int count;

	digest->terms = list_concat_copy(digest->probe->keys, digest->probe->terms);
	count = list_length(digest->terms);
	digest->schema = row_schema_create(count);
	digest->conversions = palloc0(sizeof(Conversion *) * count);
	digest->row = (Row){palloc(sizeof(Datum) * count), palloc(sizeof(bool) * count)};
	for (int i = 0; i < count; i++)
	{
		const Term *term = list_nth(digest->terms, i);

		appendStringInfo(list, "%s%s", i > 0 ? ", " : "", term->sql);
		if (term->converted_to == NULL)
			continue;
		digest->schema->columns[i] = *term->column;
		digest->schema->columns[i].null_if_invalid = true;
		digest->conversions[i] = conversion_plan(term->column, term->converted_to);
	}
	return list->data;
}

static void
scan(Digest *digest)
{
	char *sql = psprintf("SELECT %s FROM %s AS r", plan_terms(digest), digest->probe->side->from);

	initStringInfo(&digest->text);
	digest->context = CurrentMemoryContext;
	digest->row_context =
		AllocSetContextCreate(CurrentMemoryContext, "rivet row", ALLOCSET_DEFAULT_SIZES);
	digest->hasher = EVP_MD_CTX_new();
	PG_TRY();
	{
		if (digest->hasher == NULL || !EVP_DigestInit_ex(digest->hasher, EVP_sha256(), NULL))
			fail_to_hash();
		scan_execute(sql, GetActiveSnapshot(), receive_row, digest);
	}
	PG_FINALLY();
	{
		EVP_MD_CTX_free(digest->hasher);
	}
	PG_END_TRY();
	MemoryContextDelete(digest->row_context);
}

void
digest_tally(const Probe *probe, Tally *tallies)
{
	scan(&(Digest){probe, .tallies = tallies});
}

List *
digest_sample(const Probe *probe, int64 step, int limit)
{
	Digest digest = {probe, .step = step, .limit = limit};

	scan(&digest);
	return digest.sample;
}
