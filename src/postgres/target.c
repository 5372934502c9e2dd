/*
 * target.c
 *		The table that a sink fills: which of its columns, and what it allows.
 */
#include "postgres.h"

#include "access/nbtree.h"
#include "access/relation.h"
#include "access/sysattr.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/typcache.h"

#include "postgres/create.h"
#include "postgres/target.h"

static void
check_declared_type(const Target *target, const RowColumn *from, const RowColumn *to)
{
	int32 typmod;
	Oid type = create_column_type(from, &typmod);

	if (type != to->typid || (typmod >= 0 && typmod != to->typmod))
	{
		const char *name = quote_identifier(to->name);
		const char *declared = format_type_with_typemod(type, typmod);

		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("column \"%s\" of target %s has type %s, but the job declares %s", to->name,
					   target->name, format_type_with_typemod(to->typid, to->typmod), declared),
				errhint("ALTER TABLE %s ALTER COLUMN %s TYPE %s USING %s::%s;", target->name, name,
						declared, name, declared));
	}
}

/* A remote source can often yield these without the limits of its usual type. */
void
target_request_exact_form(RowColumn *column, Oid type)
{
	type = getBaseType(type);
	if (type == VARCHAROID || type == BPCHAROID)
		type = TEXTOID;
	else if (type == VARCHARARRAYOID || type == BPCHARARRAYOID)
		type = TEXTARRAYOID;
	row_request_type(column, type);
}

static bool
is_generated(Relation table, const RowColumn *column)
{
	return column->source_index >= 0 &&
		   TupleDescAttr(RelationGetDescr(table), column->source_index)->attgenerated;
}

static void
write_column(Target *target, const RowColumn *column, int source_index)
{
	int index = target->schema->ncolumns++;

	target->attnums[index] = (AttrNumber) (column->source_index + 1);
	target->schema->columns[index] = *column;
	target->schema->columns[index].source_index = source_index;
}

static void
match_columns(Target *target, Relation table, const Outline *outline, RowSchema *source)
{
	const RowSchema *all = outline->columns;
	RowColumn **filled_by = palloc0(sizeof(RowColumn *) * all->ncolumns);

	target->schema = row_schema_create(all->ncolumns);
	target->schema->ncolumns = 0;
	target->attnums = palloc(sizeof(AttrNumber) * all->ncolumns);
	for (int i = 0; i < source->ncolumns; i++)
	{
		RowColumn *from = &source->columns[i];
		int found = row_require_column(all, from->target_name, "sink.columns");
		const RowColumn *to = &all->columns[found];

		if (filled_by[found] != NULL)
			create_refuse_shared_name(filled_by[found], from, to->name);
		filled_by[found] = from;
		if (is_generated(table, to))
			continue;

		if (from->target_type != NULL)
			check_declared_type(target, from, to);
		target_request_exact_form(from, to->typid);
		write_column(target, to, i);
	}

	if (target->schema->ncolumns == 0)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("the source has no column that can be written to %s", target->name),
				errhint("Select a column that the target does not generate."));
	for (int i = 0; i < all->ncolumns; i++)
	{
		if (list_member_int(outline->dropped, i))
			write_column(target, &all->columns[i], -1);
		else if (!filled_by[i] && !is_generated(table, &all->columns[i]))
			target->other_columns =
				lappend(target->other_columns, unconstify(char *, all->columns[i].name));
	}
}

int
target_find_attribute(const Target *target, AttrNumber attnum)
{
	for (int i = 0; i < target->schema->ncolumns; i++)
	{
		if (target->attnums[i] == attnum)
			return i;
	}
	return -1;
}

/* Leaves the target without a key unless the job writes all of it. */
static void
match_key(Target *target, Relation table, const RowSchema *source, bool adopt_key)
{
	RowSchema *schema = target->schema;
	int wanted = source->nkeys;

	schema->keys = palloc(sizeof(int) * schema->ncolumns);
	for (int key = 0; key < source->nkeys; key++)
	{
		for (int i = 0; i < schema->ncolumns; i++)
		{
			if (schema->columns[i].source_index == source->keys[key])
				schema->keys[schema->nkeys++] = i;
		}
	}

	if (wanted == 0 && adopt_key)
	{
		Bitmapset *primary = RelationGetIndexAttrBitmap(table, INDEX_ATTR_BITMAP_PRIMARY_KEY);

		wanted = bms_num_members(primary);
		for (int i = 0; i < schema->ncolumns; i++)
		{
			if (bms_is_member(target->attnums[i] - FirstLowInvalidHeapAttributeNumber, primary))
				schema->keys[schema->nkeys++] = i;
		}
	}
	if (schema->nkeys != wanted)
		schema->nkeys = 0;
}

Target *
target_open(const Outline *outline, RowSchema *source, bool adopt_key)
{
	Target *target = palloc0(sizeof(Target));
	Relation table = relation_open(outline->relid, NoLock);

	target->relid = outline->relid;
	target->name = outline->name;
	match_columns(target, table, outline, source);
	match_key(target, table, source, adopt_key);
	target_inspect(target, table);
	relation_close(table, NoLock);
	return target;
}

void
target_check_key_column(const RowColumn *column)
{
	if (!OidIsValid(lookup_type_cache(column->typid, TYPECACHE_LT_OPR)->lt_opr))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION),
				errmsg("column \"%s\" cannot be part of a key", column->name),
				errdetail("Type %s has no ordering.", format_type_be(column->typid)),
				errhint("Choose another \"key\", or give the column another type."));
}

void
target_check_key(const Target *target)
{
	const RowSchema *schema = target->schema;
	Relation table = relation_open(target->relid, NoLock);

	if (schema->nkeys == 0)
		ereport(ERROR, errcode(ERRCODE_GENERATED_ALWAYS),
				errmsg("target %s generates a column of the key", target->name),
				errhint("Set \"key\" in the source to columns that the job writes."));

	for (int i = 0; i < schema->ncolumns; i++)
	{
		const RowColumn *column = &schema->columns[i];
		char identity = TupleDescAttr(RelationGetDescr(table), target->attnums[i] - 1)->attidentity;

		if (!row_is_key(schema, i))
		{
			if (identity == ATTRIBUTE_IDENTITY_ALWAYS)
				ereport(ERROR, errcode(ERRCODE_GENERATED_ALWAYS),
						errmsg("column \"%s\" of target %s cannot be updated", column->name,
							   target->name),
						errhint("ALTER TABLE %s ALTER COLUMN %s SET GENERATED BY DEFAULT;",
								target->name, quote_identifier(column->name)));
		}
		else
			target_check_key_column(column);
	}
	relation_close(table, NoLock);
}

bool
target_column_can_change(const Target *target, int index)
{
	const RowColumn *column = &target->schema->columns[index];
	TypeCacheEntry *type;
	Oid equal_image;

	if (!row_is_key(target->schema, index))
		return true;
	type = lookup_type_cache(getBaseType(column->typid), TYPECACHE_BTREE_OPFAMILY);
	equal_image = get_opfamily_proc(type->btree_opf, type->btree_opintype, type->btree_opintype,
									BTEQUALIMAGE_PROC);
	return !OidIsValid(equal_image) ||
		   !DatumGetBool(OidFunctionCall1Coll(equal_image, column->collation,
											  ObjectIdGetDatum(type->btree_opintype)));
}

TargetRights
target_check_rights(const Target *target, AclMode rights)
{
	RangeTblEntry *entry = makeNode(RangeTblEntry);
	RTEPermissionInfo *needs = compat_new_permissions(entry);

	entry->rtekind = RTE_RELATION;
	entry->relid = target->relid;
	entry->relkind = get_rel_relkind(target->relid);
	entry->rellockmode = RowExclusiveLock;
	needs->relid = target->relid;
	needs->requiredPerms = rights;
	for (int i = 0; i < target->schema->ncolumns; i++)
	{
		int member = target->attnums[i] - FirstLowInvalidHeapAttributeNumber;

		needs->insertedCols = bms_add_member(needs->insertedCols, member);
		if (rights & ACL_SELECT)
			needs->selectedCols = bms_add_member(needs->selectedCols, member);
		if ((rights & ACL_UPDATE) && target_column_can_change(target, i))
			needs->updatedCols = bms_add_member(needs->updatedCols, member);
	}
	if (needs->updatedCols == NULL)
		needs->requiredPerms &= ~ACL_UPDATE;

	if (!compat_check_permissions(entry, needs))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for target %s", target->name),
				errhint("GRANT %sINSERT%s%s ON %s TO %s;", rights & ACL_SELECT ? "SELECT, " : "",
						needs->requiredPerms & ACL_UPDATE ? ", UPDATE" : "",
						rights & ACL_DELETE ? ", DELETE" : "", target->name,
						quote_identifier(GetUserNameFromId(GetUserId(), false))));
	return (TargetRights){entry, needs};
}

void
target_wait_for_other_jobs(const Target *target)
{
	LockDatabaseObject(RelationRelationId, target->relid, 0, ExclusiveLock);
}

bool
target_claim_if_empty(const Target *target)
{
	if (target_has_more_rows(target, 0))
		return false;
	target_wait_for_other_jobs(target);
	return !target_has_more_rows(target, 0);
}

char *
target_key_list(const Target *target)
{
	return target_schema_key_list(target->schema);
}

char *
target_schema_key_list(const RowSchema *schema)
{
	StringInfoData list;

	initStringInfo(&list);
	for (int i = 0; i < schema->nkeys; i++)
		appendStringInfo(&list, "%s%s", i > 0 ? ", " : "",
						 quote_identifier(schema->columns[schema->keys[i]].target_name));
	return list.data;
}

void
target_blame_row(const Target *target, const Row *row, ErrorData *error)
{
	const RowSchema *schema = target->schema;
	int column = error->column_name ? row_find_column(schema, error->column_name) : -1;

	/* A dead letter names its row itself. */
	if (target->letters == NULL)
		error->detail = psprintf("Row %s: %s", row_describe(schema, row),
								 error->detail ? error->detail : "The target refused it.");
	if (error->sqlerrcode == ERRCODE_NOT_NULL_VIOLATION && row_is_key(schema, column))
		error->hint = psprintf("To store NULL keys, replace the primary key of %s with UNIQUE "
							   "NULLS NOT DISTINCT (%s), and drop the column's NOT NULL.",
							   target->name, target_key_list(target));
	else if (error->hint == NULL)
		error->hint = pstrdup(target->letters != NULL ? TARGET_ROW_REMEDY
													  : TARGET_ROW_REMEDY "  " DEAD_LETTER_HINT);
	ReThrowError(error);
}

void
target_refuse_repeated_key(const Target *target, const char *detail)
{
	ereport(ERROR, errcode(ERRCODE_UNIQUE_VIOLATION),
			errmsg("the source has several rows with one key of target %s", target->name),
			errdetail("%s", detail),
			errhint("Set \"key\" to columns that are unique, or keep the last row of each key with "
					"\"mode\": \"upsert\"."));
}
