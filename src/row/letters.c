/*
 * letters.c
 *		The dead letters of one source table and one target, as a read changes them.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "executor/tuptable.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/jsonb.h"
#include "utils/memutils.h"

#include "base/pack.h"
#include "base/text.h"
#include "row/feed.h"
#include "row/letters.h"
#include "row/show.h"

#define TICKET_MEMORY_KB 2048
#define MAX_SENTENCE_BYTES 1024

typedef struct Entry
{
	const char *identity;
	Letter *letter;
	uint32 hash;
	char status;
} Entry;

#define SH_PREFIX by_key
#define SH_ELEMENT_TYPE Entry
#define SH_KEY_TYPE const char *
#define SH_KEY identity
#define SH_HASH_KEY(table, key) hash_bytes((const uint8 *) (key), (int) strlen(key))
#define SH_EQUAL(table, a, b) (strcmp(a, b) == 0)
#define SH_STORE_HASH
#define SH_GET_HASH(table, entry) ((entry)->hash)
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

typedef struct Refusal
{
	int64 ticket;
	char *news;
} Refusal;

struct Letters
{
	MemoryContext context;
	const RowSchema *schema;
	const char *target;
	int limit;

	List *all;
	int standing;
	int keyless; /* those of them that are only counted */
	bool starts_over;
	bool matches_keys;
	by_key_hash *by_key;
	FmgrInfo *printers;
	const char **key; /* of the row that was looked up last */
	StringInfoData identity;

	const Row *row; /* that the sink is writing, or NULL */
	int64 nulled_before;

	/* For each ticket, the row's key and then its op, which is NULL if the row is rivet's own. */
	Tuplestorestate *stubs;
	TupleTableSlot *stub;
	int64 tickets;
	int64 void_tickets; /* those from before the last truncate */
	List *refusals;
};

Letters *
letters_create(const RowSchema *schema, const char *target, int limit)
{
	Letters *self = palloc(sizeof(Letters));
	TupleDesc desc = CreateTemplateTupleDesc(schema->nkeys + 1);

	for (int i = 0; i < desc->natts; i++)
		TupleDescInitEntry(desc, (AttrNumber) (i + 1), NULL,
						   i < schema->nkeys ? schema->columns[schema->keys[i]].typid : INT4OID, -1,
						   0);
	*self = (Letters){
		CurrentMemoryContext,
		schema,
		target,
		limit,
		.matches_keys = schema->nkeys > 0,
		.by_key = by_key_create(CurrentMemoryContext, 16, NULL),
		.printers = show_printers(schema),
		.key = palloc0(sizeof(char *) * schema->nkeys),
		.stubs = feed_create_store(TICKET_MEMORY_KB),
		.stub = MakeSingleTupleTableSlot(desc, &TTSOpsMinimalTuple),
	};
	initStringInfo(&self->identity);

	/* Another table of the job may have failed in the middle of a row. */
	row_rejection = (RowRejection){0};
	return self;
}

/* Keys */

static void
read_key(Letters *self, const Row *row)
{
	for (int i = 0; i < self->schema->nkeys; i++)
		self->key[i] = show_value(self->printers, row, self->schema->keys[i]);
}

/* Each value follows its length, so no text can pass for two. */
static Letter *
find_key(Letters *self)
{
	Entry *entry;

	resetStringInfo(&self->identity);
	for (int i = 0; i < self->schema->nkeys; i++)
	{
		char length[MAXINT8LEN + 1];

		if (self->key[i] != NULL && i < self->schema->nkeys - 1)
			appendBinaryStringInfo(&self->identity, length,
								   pg_ltoa((int32) strlen(self->key[i]), length));
		appendStringInfoChar(&self->identity, self->key[i] != NULL ? ':' : '-');
		if (self->key[i] != NULL)
			appendStringInfoString(&self->identity, self->key[i]);
	}
	entry = self->matches_keys ? by_key_lookup(self->by_key, self->identity.data) : NULL;
	return entry != NULL ? entry->letter : NULL;
}

static Letter *
letter_for_key(Letters *self)
{
	const RowSchema *schema = self->schema;
	Letter *letter = find_key(self);
	StringInfo members;
	MemoryContext caller;
	bool found;

	if (letter != NULL)
		return letter;
	members = makeStringInfo();
	caller = MemoryContextSwitchTo(self->context);
	letter = palloc0(sizeof(Letter));
	letter->key = palloc(sizeof(char *) * schema->nkeys);
	for (int i = 0; i < schema->nkeys; i++)
	{
		letter->key[i] = self->key[i] != NULL ? pstrdup(self->key[i]) : NULL;
		show_member(members, schema->columns[schema->keys[i]].name, self->key[i]);
	}
	letter->key_json = schema->nkeys > 0 ? psprintf("{%s}", members->data) : "null";
	if (self->matches_keys)
		by_key_insert(self->by_key, pstrdup(self->identity.data), &found)->letter = letter;
	self->all = lappend(self->all, letter);
	MemoryContextSwitchTo(caller);
	return letter;
}

Letter *
letters_find(Letters *letters, const Row *row)
{
	if (letters->by_key->members == 0)
		return NULL;
	read_key(letters, row);
	return find_key(letters);
}

/* Returns false if the job's key has other columns by now. */
static bool
parse_key(Letters *self, const char *json)
{
	Jsonb *object = DatumGetJsonbP(DirectFunctionCall1(jsonb_in, CStringGetDatum(json)));

	for (int i = 0; i < self->schema->nkeys; i++)
	{
		const char *name = self->schema->columns[self->schema->keys[i]].name;
		JsonbValue *value =
			getKeyJsonValueFromContainer(&object->root, name, (int) strlen(name), NULL);

		if (value == NULL)
			return false;
		self->key[i] = value->type == jbvString
						   ? pnstrdup(value->val.string.val, value->val.string.len)
						   : NULL;
	}
	return (int) JB_ROOT_COUNT(object) == self->schema->nkeys;
}

void
letters_restore(Letters *letters, const char *key_json, bool is_delete)
{
	Letter *letter;

	if (key_json == NULL || !parse_key(letters, key_json))
	{
		letters->standing++;
		letters->keyless++;
		return;
	}
	letter = letter_for_key(letters);
	letters->standing += !letter->stands;
	letter->is_stored = letter->stands = letter->is_awaited = true;
	letter->is_delete = is_delete;
}

List *
letters_awaited(const Letters *letters)
{
	List *awaited = NIL;
	ListCell *cell;

	foreach(cell, letters->all)
	{
		if (((Letter *) lfirst(cell))->is_awaited)
			awaited = lappend(awaited, lfirst(cell));
	}
	return awaited;
}

int
letters_keyless(const Letters *letters)
{
	return letters->keyless;
}

/* Writing and withdrawing */

static void
withdraw(Letters *self, Letter *letter)
{
	self->standing -= letter->stands;
	letter->stands = letter->is_awaited = false;
	if (letter->news != NULL)
		pfree(letter->news);
	letter->news = NULL;
}

void
letters_start_over(Letters *letters, bool matches_keys)
{
	by_key_reset(letters->by_key);
	letters->all = NIL;
	letters->standing = letters->keyless = 0;
	letters->starts_over = true;
	letters->matches_keys = matches_keys && letters->schema->nkeys > 0;
	letters->void_tickets = letters->tickets;
}

static char *
compose(const Letters *self, const char *column, const ValueFault *fault, const char *shown)
{
	StringInfo members = makeStringInfo();

	show_member(members, "column_name", column);
	show_member(members, "sqlstate", unpack_sql_state(fault->sqlstate));
	show_member(members, "reason", text_clip(fault->problem, MAX_SENTENCE_BYTES));
	show_member(members, "remedy", text_clip(fault->remedy, MAX_SENTENCE_BYTES));
	appendStringInfo(members, ",\"row_data\":%s", shown != NULL ? shown : "null");
	return MemoryContextStrdup(self->context, members->data);
}

/* `fault` is the last one's, if that is known. */
pg_noreturn static void
refuse_more(const Letters *self, const char *column, const ValueFault *fault)
{
	ereport(ERROR, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
			errmsg("\"%s\" would have more than %d dead letters", self->target, self->limit),
			fault == NULL	 ? 0
			: column != NULL ? errdetail("The last is for column \"%s\": %s  %s", column,
										 fault->problem, fault->remedy)
							 : errdetail("The last: %s  %s", fault->problem, fault->remedy),
			errhint("Repair the cause and call rivet_retry(), or raise \"max_dead_letters\" in "
					"the job's options."));
}

static void
check_room(const Letters *self, const char *column, const ValueFault *fault)
{
	if (self->standing + list_length(self->refusals) >= self->limit)
		refuse_more(self, column, fault);
}

static void
post(Letters *self, Letter *letter, char *news, bool is_delete, int64 ticket)
{
	withdraw(self, letter);
	self->standing++;
	letter->stands = true;
	letter->news = news;
	letter->is_delete = is_delete;
	letter->ticket = ticket;
}

void
letters_begin_row(Letters *letters, const Row *row)
{
	letters->row = row;
	letters->nulled_before = run_totals.nulled_values;
	row_rejection.is_allowed = letters->limit > 0;
	row_rejection.context = CurrentMemoryContext;
}

static pg_noinline void
post_rejected(Letters *self, const Row *row)
{
	const char *column = row_rejection.column;
	const ValueFault *fault = &row_rejection.fault;
	Letter *letter;

	read_key(self, row);
	letter = letter_for_key(self);
	if (!letter->stands)
		check_room(self, column, fault);
	post(self, letter, compose(self, column, fault, show_row(self->schema, row, column)), false,
		 self->tickets);
}

bool
letters_end_row(Letters *letters)
{
	const Row *row = letters->row;
	bool is_rejected = row_is_rejected();
	Letter *letter;

	letters->row = NULL;
	row_rejection.is_allowed = false;
	if (unlikely(is_rejected))
		run_totals.nulled_values = letters->nulled_before;

	/* A key that the target cannot hold names no row there, so its delete is as good as done. */
	if (unlikely(row->op == ROW_TRUNCATE))
		letters_start_over(letters, true);
	else if (unlikely(is_rejected) && row->op != ROW_DELETE)
		post_rejected(letters, row);
	else if (letters->standing > 0 && (letter = letters_find(letters, row)) != NULL)
		withdraw(letters, letter);
	row_rejection.column = NULL;
	return !is_rejected;
}

/* Refusals that come later */

int64
letters_take_ticket(Letters *letters)
{
	const Row *row = letters->row;
	TupleTableSlot *stub = letters->stub;
	int nkeys = letters->schema->nkeys;

	memset(stub->tts_isnull, true, nkeys + 1);
	if (row != NULL && row->op != ROW_TRUNCATE)
	{
		for (int i = 0; i < nkeys; i++)
		{
			Datum value = row->values[letters->schema->keys[i]];

			stub->tts_isnull[i] = row->isnull[letters->schema->keys[i]];
			if (!stub->tts_isnull[i] && TupleDescAttr(stub->tts_tupleDescriptor, i)->attlen == -1)
				value = PointerGetDatum(PG_DETOAST_DATUM_PACKED(value));
			stub->tts_values[i] = value;
		}
		stub->tts_values[nkeys] = Int32GetDatum(row->op);
		stub->tts_isnull[nkeys] = false;
	}
	tuplestore_putvalues(letters->stubs, stub->tts_tupleDescriptor, stub->tts_values,
						 stub->tts_isnull);
	return ++letters->tickets;
}

void
letters_refuse(Letters *letters, int64 ticket, const char *column, const ValueFault *fault,
			   const char *shown)
{
	Refusal *refusal;
	MemoryContext caller;

	check_room(letters, column, fault);
	refusal = MemoryContextAlloc(letters->context, sizeof(Refusal));
	*refusal = (Refusal){ticket, compose(letters, column, fault, shown)};
	caller = MemoryContextSwitchTo(letters->context);
	letters->refusals = lappend(letters->refusals, refusal);
	MemoryContextSwitchTo(caller);
}

static int
compare_tickets(const ListCell *a, const ListCell *b)
{
	int64 first = ((Refusal *) lfirst(a))->ticket;
	int64 second = ((Refusal *) lfirst(b))->ticket;

	return (first > second) - (first < second);
}

/* Either refused or taken, the ticket's row has the last word unless a rejected one followed it. */
static void
judge_stub(Letters *self, int64 ticket, const Refusal *refusal)
{
	const RowSchema *schema = self->schema;
	TupleTableSlot *stub = self->stub;
	Row row = {palloc(sizeof(Datum) * schema->ncolumns), palloc(sizeof(bool) * schema->ncolumns)};
	Letter *letter;

	slot_getallattrs(stub);
	if (stub->tts_isnull[schema->nkeys] && refusal != NULL)
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
				errmsg("\"%s\" refused the row that marks a truncate", self->target),
				errdetail("%s", refusal->news), errhint("Let the log's columns be NULL."));
	if (stub->tts_isnull[schema->nkeys] || ticket <= self->void_tickets)
		return;
	for (int i = 0; i < schema->nkeys; i++)
	{
		row.values[schema->keys[i]] = stub->tts_values[i];
		row.isnull[schema->keys[i]] = stub->tts_isnull[i];
	}
	read_key(self, &row);
	letter = refusal != NULL ? letter_for_key(self) : find_key(self);
	if (letter == NULL || letter->ticket >= ticket)
		return;
	if (refusal != NULL)
		post(self, letter, refusal->news,
			 DatumGetInt32(stub->tts_values[schema->nkeys]) == ROW_DELETE, ticket);
	else
		withdraw(self, letter);
}

static void
post_refusals(Letters *self)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "rivet ticket", ALLOCSET_SMALL_SIZES);
	int next = 0;

	list_sort(self->refusals, compare_tickets);
	for (int64 ticket = 1; tuplestore_gettupleslot(self->stubs, true, false, self->stub); ticket++)
	{
		const Refusal *refusal =
			next < list_length(self->refusals) ? list_nth(self->refusals, next) : NULL;
		bool is_refused = refusal != NULL && refusal->ticket == ticket;
		MemoryContext caller = MemoryContextSwitchTo(scratch);

		CHECK_FOR_INTERRUPTS();
		if (is_refused || (next > 0 && self->matches_keys))
			judge_stub(self, ticket, is_refused ? refusal : NULL);
		next += is_refused;
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
	}
	MemoryContextDelete(scratch);
}

LetterChanges
letters_finish(Letters *letters)
{
	LetterChanges changes = {.refused = list_length(letters->refusals)};
	StringInfo removed = makeStringInfo();
	StringInfo added = makeStringInfo();
	ListCell *cell;

	if (letters->refusals != NIL)
		post_refusals(letters);
	foreach(cell, letters->all)
	{
		const Letter *letter = lfirst(cell);

		if (letter->is_stored && (!letter->stands || letter->news != NULL))
			appendStringInfo(removed, "%s%s", removed->len > 0 ? "," : "", letter->key_json);
		if (letter->news != NULL)
			appendStringInfo(added, "%s{\"key\":%s,\"is_delete\":%s,%s}",
							 changes.written++ > 0 ? "," : "", letter->key_json,
							 letter->is_delete ? "true" : "false", letter->news);
	}
	if (letters->starts_over || removed->len > 0 || added->len > 0)
		changes.json =
			psprintf("{\"starts_over\":%s,\"removed\":[%s],\"added\":[%s]}",
					 letters->starts_over ? "true" : "false", removed->data, added->data);
	return changes;
}

/* A read that workers share */

static void
pack_letter(const Letters *self, const Letter *letter, StringInfo message)
{
	pack_int(message, true);
	for (int i = 0; i < self->schema->nkeys; i++)
		pack_text(message, letter->key[i]);
}

/* NULL after the last. */
static Letter *
unpack_letter(Letters *self, StringInfo message)
{
	if (!unpack_int(message))
		return NULL;
	for (int i = 0; i < self->schema->nkeys; i++)
		self->key[i] = unpack_text(message);
	return letter_for_key(self);
}

void
letters_pack_standing(const Letters *letters, StringInfo message)
{
	ListCell *cell;

	pack_int(message, letters->standing);
	pack_int(message, letters->matches_keys);
	foreach(cell, letters->matches_keys ? letters->all : NIL)
	{
		if (((Letter *) lfirst(cell))->stands)
			pack_letter(letters, lfirst(cell), message);
	}
	pack_int(message, false);
}

void
letters_unpack_standing(Letters *letters, StringInfo message)
{
	Letter *letter;

	letters->standing = (int) unpack_int(message);
	letters->matches_keys = unpack_int(message);
	while ((letter = unpack_letter(letters, message)) != NULL)
		letter->is_stored = letter->stands = true;
}

int64
letters_end_part(Letters *letters, StringInfo report)
{
	ListCell *cell;

	if (letters->refusals != NIL)
		post_refusals(letters);
	foreach(cell, letters->all)
	{
		const Letter *letter = lfirst(cell);

		if (letter->news == NULL && (letter->stands || !letter->is_stored))
			continue;
		pack_letter(letters, letter, report);
		pack_text(report, letter->news);
	}
	pack_int(report, false);
	return list_length(letters->refusals);
}

void
letters_join(Letters *letters, StringInfo report)
{
	int before = letters->standing;
	Letter *letter;

	while ((letter = unpack_letter(letters, report)) != NULL)
	{
		char *news = unpack_text(report);

		if (news != NULL)
			post(letters, letter, MemoryContextStrdup(letters->context, news), false,
				 letters->tickets);
		else
			withdraw(letters, letter);
	}
	if (letters->standing > before &&
		letters->standing + list_length(letters->refusals) > letters->limit)
		refuse_more(letters, NULL, NULL);
}
