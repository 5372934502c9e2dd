/*
 * row.h
 *		Rows as they pass from a source to a sink: PostgreSQL datums, and their description.
 */
#ifndef RIVET_ROW_H
#define RIVET_ROW_H

#include "nodes/pg_list.h"

#include "base/compat.h"
#include "row/run.h"

typedef struct RowColumn
{
	/* From the source.  The name is in the server's encoding, and may pass NAMEDATALEN. */
	const char *name;
	Oid typid;
	int32 typmod;
	Oid collation;
	bool not_null;
	int source_index; /* its place in the source's own description */

	/*
	 * Other types in which a remote source can yield the column straight from the wire, and so
	 * without the limits of `typid`: text keeps nanoseconds, bytea a NUL.  See row_request_type().
	 */
	List *other_types;

	/* From the sink's "columns". */
	const char *target_name; /* `name`, unless renamed */
	const char *target_type; /* as the user wrote it, or NULL */
	bool null_if_invalid;

	/* No sink of this read wants it in this form, so a bad value is only counted. */
	bool is_spare;
} RowColumn;

typedef struct RowSchema
{
	int ncolumns;
	RowColumn *columns;
	int nkeys; /* 0 if the rows have no key */
	int *keys; /* indexes into `columns` */
} RowSchema;

typedef enum RowOp
{
	ROW_INSERT,
	ROW_UPDATE,
	ROW_DELETE,
	ROW_TRUNCATE,
} RowOp;

/* Why a value cannot arrive exactly.  Both texts are sentences. */
typedef struct ValueFault
{
	int sqlstate;
	const char *problem; /* "BigQuery has no infinite dates." */
	const char *remedy;
} ValueFault;

/* A value that the source could not convert. */
typedef struct RowFlaw
{
	const ValueFault *fault; /* NULL for a sound one */
	const char *text;		 /* as the source spelt it, or NULL */
} RowFlaw;

/* Values may be toasted, and last only until the call that received them returns. */
typedef struct Row
{
	Datum *values;
	bool *isnull;
	int64 number; /* in this read, from 1; names a row that has no key */

	/* The bookmark will not cover it, so the next run yields it again. */
	bool unsettled;

	/* A delete or truncate: its NULLs stand for no value, so none can be lost. */
	bool is_marker;

	/* Only from a cdc source.  A delete has only its key.  A resent change has the same numbers. */
	RowOp op;
	uint64 position;
	int64 seq;

	/* NULL, or one for each column.  Only if the request `takes_flaws`. */
	const RowFlaw *flaws;
} Row;

/* Why the row that is being written is to become a dead letter; see row/letters.h. */
typedef struct RowRejection
{
	bool is_allowed;
	MemoryContext context; /* lasts as long as the row */
	const char *column;	   /* NULL while the row is sound */
	ValueFault fault;
} RowRejection;

extern RowRejection row_rejection;

/* Ends the hint of an error that "on_bad_row" can avoid. */
#define DEAD_LETTER_HINT                                                                           \
	"To set such rows aside and go on, put \"on_bad_row\": \"dead_letter\" in the job's options."

extern RowSchema *row_schema_create(int ncolumns);
extern RowColumn *row_schema_set(RowSchema *schema, int index, const char *name, Oid typid,
								 int32 typmod);
extern RowSchema *row_schema_copy(const RowSchema *schema);

/*
 * The column that a user's `name` means: the one so spelt, or else the only one that differs in
 * letter case.  row_find_column() gives -1 if there is none; row_require_column() raises an error
 * that names `setting`, the key of the definition that the name came from.
 */
extern int row_find_column(const RowSchema *schema, const char *name);
extern int row_require_column(const RowSchema *schema, const char *name, const char *setting);

/* The columns that a source's "select" names, in its order; for NIL, `schema`. */
extern RowSchema *row_schema_select(RowSchema *schema, List *names);

/* Takes NOT NULL from the table's columns of the same name, and its key if all of that is there. */
extern void row_adopt_constraints(RowSchema *schema, const RowSchema *table);

extern void row_set_key(RowSchema *schema, List *names);
extern bool row_is_key(const RowSchema *schema, int column);

/* For a sink's open(): has the source yield the column as `typid`, if it offers that. */
extern bool row_request_type(RowColumn *column, Oid typid);

/* "(id, region)=(5, eu)", or "number 17" without a key.  Reads only the key's values. */
extern char *row_describe(const RowSchema *schema, const Row *row);

/* The same, from the text of each of the key's values, or NULL. */
extern char *row_describe_texts(const RowSchema *schema, const char *const *keys, int64 number);

/* For the widest value of a row that takes at least `size` bytes. */
extern const ValueFault *row_size_fault(int64 size, const char *service, int limit);

/*
 * Fails the run, naming the row, the column and the remedy.  But if the job asks for NULL in place
 * of this column's invalid values, counts it and returns, and the caller must write NULL.  It
 * also returns if the row may become a dead letter, and then nothing of the row may be written.
 */
extern void row_reject_value(const RowSchema *schema, const Row *row, int column,
							 const ValueFault *fault);

/* Fails the run whatever the job asks for. */
pg_noreturn extern void row_raise_fault(const RowSchema *schema, const Row *row, int column,
										const ValueFault *fault);

/* Makes the row a dead letter, or returns false if it may not become one. */
extern bool row_reject(const RowColumn *column, const ValueFault *fault);

static inline bool
row_is_rejected(void)
{
	return row_rejection.column != NULL;
}

#endif
