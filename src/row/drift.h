/*
 * drift.h
 *		The source's columns as they were in the last run, and what their changes ask of a target.
 *
 * A target may differ from its source on purpose, and then each value is converted exactly.  So
 * only a difference from the source's earlier columns counts as a change.  Those are kept in the
 * sink's memo, which is a row/state.h object, under the key "columns".
 */
#ifndef RIVET_DRIFT_H
#define RIVET_DRIFT_H

#include "row/datum.h"
#include "row/sink.h"

/* A PostgreSQL type without its domains, in a form that outlasts the type and the cluster. */
typedef struct PlainType
{
	bool is_array; /* the rest is then about its element */
	Oid typid;	   /* a built-in type; RECORDOID for any composite; else InvalidOid */
	int32 typmod;
	const char *name; /* "" for a built-in type */
} PlainType;

/* How a type of the source suits a column of the target. */
typedef enum Fit
{
	FIT_HOLDS,	/* the column is of its kind, and has room for it */
	FIT_WIDENS, /* it would, after a change that alters no value */
	FIT_OTHER,
} Fit;

/* A column or field that the source has now, and the target's column for it. */
typedef struct DriftColumn
{
	const char *path; /* from drift_path(), with the target's names */
	const char *name; /* for messages */
	PlainType type;
	bool not_null;

	/* NULL if there is nothing to judge: the column is new, or the job names its type. */
	Fit (*fit)(const PlainType *type, const void *target);
	const void *target;
	const char *target_type; /* for messages */
	const char *remedy;		 /* a sentence, if this sink has one of its own; or NULL */
} DriftColumn;

typedef struct DriftVerdict
{
	bool widen;
	bool lost_not_null;
} DriftVerdict;

typedef struct Drift Drift;

extern PlainType plain_type(const DatumType *type);
extern char *plain_type_name(const PlainType *type);
extern bool plain_type_equal(const PlainType *a, const PlainType *b);

/* The narrowest type that holds the values of both unchanged.  Returns false if there is none. */
extern bool plain_type_join(const PlainType *a, const PlainType *b, PlainType *joined);

/* `parent` is NULL for a column. */
extern char *drift_path(const char *parent, const char *name);

/* A target that is new has no past. */
extern Drift *drift_begin(Sink *sink, const char *target, bool target_is_new);

/* Notes a column, and raises an error if it has changed in a way that the target cannot follow. */
extern DriftVerdict drift_judge(Drift *drift, const DriftColumn *column);

/* For a column that the target lacks: raises an error if adding it would make its rows wrong. */
extern void drift_check_may_add(const Drift *drift, const char *path, const char *name,
								bool is_key);

/* Tells the user that the target has gained a column. */
extern void drift_report_added(const Sink *sink, const char *target, const char *name);

/* For a column of the target that the source lacks: whether it had it once. */
extern bool drift_was_dropped(Drift *drift, const char *path);

/* NULL if the source never had it. */
extern const PlainType *drift_earlier_type(const Drift *drift, const char *path);

/* Updates the memo.  A dropped column that nobody asked about is forgotten, unless `keep_all`. */
extern void drift_end(Drift *drift, bool keep_all);

#endif
