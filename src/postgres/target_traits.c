/*
 * target_traits.c
 *		What a target has that decides how its rows can be read and written.
 *
 * Partitions are looked over without keeping them locked, since a run may need only one.  So each
 * is checked again when it is opened.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/heapam.h"
#include "access/relation.h"
#include "catalog/pg_am.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_publication.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteHandler.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "postgres/statement.h"
#include "postgres/target.h"

/* Whether the index starts with the key's columns, in any order, and compares them as = does. */
static bool
index_finds_key(const Target *target, Relation index)
{
	const RowSchema *schema = target->schema;
	Bitmapset *seen = NULL;

	if (index->rd_rel->relam != BTREE_AM_OID || !index->rd_index->indisvalid ||
		index->rd_index->indnkeyatts < schema->nkeys || RelationGetIndexPredicate(index) != NIL)
		return false;

	/* An index that was built over broken HOT chains is of no use to older snapshots. */
	if (index->rd_index->indcheckxmin &&
		!TransactionIdPrecedes(HeapTupleHeaderGetXmin(index->rd_indextuple->t_data),
							   TransactionXmin))
		return false;

	for (int i = 0; i < schema->nkeys; i++)
	{
		int found = target_find_attribute(target, index->rd_index->indkey.values[i]);
		const RowColumn *column;

		if (found < 0 || !row_is_key(schema, found) || bms_is_member(found, seen))
			return false;
		column = &schema->columns[found];
		if (index->rd_indcollation[i] != column->collation ||
			index->rd_opfamily[i] !=
				lookup_type_cache(getBaseType(column->typid), TYPECACHE_BTREE_OPFAMILY)->btree_opf)
			return false;
		seen = bms_add_member(seen, found);
	}
	return true;
}

void
target_find_key_index(Target *target, Relation table, bool has_heirs)
{
	ListCell *cell;

	target->key_index = InvalidOid;
	target->key_is_unique = false;
	foreach(cell, RelationGetIndexList(table))
	{
		Relation index = index_open(lfirst_oid(cell), AccessShareLock);

		if (!target->key_is_unique && index_finds_key(target, index))
		{
			target->key_index = lfirst_oid(cell);
			target->key_is_unique = !has_heirs && index->rd_index->indisunique &&
									index->rd_index->indnkeyatts == target->schema->nkeys;
		}
		index_close(index, NoLock);
	}
}

/* Those of foreign keys that point at the table have no part in an insert. */
static bool
has_own_triggers(Relation table)
{
	for (int i = 0; table->trigdesc != NULL && i < table->trigdesc->numtriggers; i++)
	{
		if (RI_FKey_trigger_type(table->trigdesc->triggers[i].tgfoid) != RI_TRIGGER_PK)
			return true;
	}
	return false;
}

/* A volatile default may look at the rows before it, and a domain may forbid NULL. */
static bool
has_plain_defaults(const Target *target, Relation table)
{
	ListCell *cell;

	foreach(cell, target->other_columns)
	{
		AttrNumber attnum = get_attnum(target->relid, lfirst(cell));
		Node *value = build_column_default(table, attnum);

		if (value ? contain_volatile_functions_not_nextval(
						(Node *) expression_planner((Expr *) value))
				  : DomainHasConstraints(get_atttype(target->relid, attnum)))
			return false;
	}
	return true;
}

/* Whether all its triggers only check the rows that are written. */
static bool
has_only_checking_triggers(Relation table)
{
	for (int i = 0; table->trigdesc != NULL && i < table->trigdesc->numtriggers; i++)
	{
		if (RI_FKey_trigger_type(table->trigdesc->triggers[i].tgfoid) != RI_TRIGGER_FK)
			return false;
	}
	return true;
}

static bool
has_only_heaps(const FormData_pg_class *class)
{
	return class->relkind == RELKIND_PARTITIONED_TABLE ||
		   (class->relkind == RELKIND_RELATION && class->relam == HEAP_TABLE_AM_OID);
}

/* Takes from the target's traits whatever this table of it lacks. */
static void
narrow_traits(Target *target, Relation table)
{
	/* A table that Citus distributes is an empty heap with a TRUNCATE trigger. */
	target->is_local_heap &=
		has_only_heaps(table->rd_rel) &&
		!(table->trigdesc != NULL && table->trigdesc->trig_truncate_after_statement);
	target->is_plain &= target->is_local_heap && !has_own_triggers(table);
	target->has_triggers |= !target->is_local_heap || table->trigdesc != NULL;
}

static bool
is_bare_heap(Oid relid)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
	bool is_bare;

	if (!HeapTupleIsValid(tuple))
		return false;
	is_bare = has_only_heaps((Form_pg_class) GETSTRUCT(tuple)) &&
			  !((Form_pg_class) GETSTRUCT(tuple))->relhastriggers;
	ReleaseSysCache(tuple);
	return is_bare;
}

/* A partition's own rules and row security have no part in a statement on its parent. */
static void
inspect_partitions(Target *target)
{
	ListCell *cell;

	for_each_from(cell, find_all_inheritors(target->relid, NoLock, NULL), 1)
	{
		Relation table;

		if (!target->is_local_heap || is_bare_heap(lfirst_oid(cell)) ||
			(table = try_relation_open(lfirst_oid(cell), AccessShareLock)) == NULL)
			continue;
		narrow_traits(target, table);
		relation_close(table, AccessShareLock);
	}
}

void
target_check_partition(const Target *target, Relation table)
{
	Target now = *target;

	narrow_traits(&now, table);
	if (now.is_local_heap != target->is_local_heap || now.is_plain != target->is_plain ||
		now.has_triggers != target->has_triggers)
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("partition \"%s\" of target %s was changed during the run",
					   RelationGetRelationName(table), target->name),
				errdetail("It has gained a trigger, or is new and not a plain table."),
				errhint("Run the job again."));
}

void
target_inspect(Target *target, Relation table)
{
	bool is_table = table->rd_rel->relkind == RELKIND_RELATION;
	bool has_heirs = is_table && find_inheritance_children(target->relid, NoLock) != NIL;
	PublicationDesc publication;
	ListCell *cell;

	target->is_partitioned = table->rd_rel->relkind == RELKIND_PARTITIONED_TABLE;
	target->is_local_heap = !has_heirs && table->rd_rules == NULL &&
							check_enable_rls(target->relid, InvalidOid, false) != RLS_ENABLED;
	target->is_plain = true;
	narrow_traits(target, table);
	if (target->is_partitioned)
		inspect_partitions(target);
	target->is_plain = target->is_plain && has_plain_defaults(target, table);
	target->may_reinsert = is_table && target->is_local_heap && has_only_checking_triggers(table) &&
						   pg_class_aclcheck(target->relid, GetUserId(), ACL_DELETE) == ACLCHECK_OK;

	RelationBuildPublicationDesc(table, &publication);
	target->is_published = publication.pubactions.pubinsert || publication.pubactions.pubdelete;

	foreach(cell, RelationGetFKeyList(table))
	{
		if (lfirst_node(ForeignKeyCacheInfo, cell)->confrelid == target->relid)
			target->refers_to_self = table->rd_rules == NULL;
	}
	if (target->schema->nkeys > 0)
		target_find_key_index(target, table, has_heirs);
}

/* Counts no further than `limit`. */
static int64
count_rows(Relation heap, Snapshot snapshot, int64 limit)
{
	TableScanDesc scan = table_beginscan_strat(heap, snapshot, 0, NULL, true, false);
	int64 count = 0;

	while (count < limit && heap_getnext(scan, ForwardScanDirection) != NULL)
		count++;
	table_endscan(scan);
	return count;
}

/* A query would be planned for every partition, though the first row may settle it. */
static bool
heaps_have_more_rows(const Target *target, int64 count)
{
	Snapshot snapshot = RegisterSnapshot(GetTransactionSnapshot());
	ListCell *cell;

	foreach(cell, find_all_inheritors(target->relid, NoLock, NULL))
	{
		Relation table = count >= 0 ? try_relation_open(lfirst_oid(cell), AccessShareLock) : NULL;

		if (table == NULL)
			continue;
		target_check_partition(target, table);
		if (table->rd_rel->relkind == RELKIND_RELATION)
			count -= count_rows(table, snapshot, count + 1);
		relation_close(table, NoLock);
	}
	UnregisterSnapshot(snapshot);
	return count < 0;
}

bool
target_has_more_rows(const Target *target, int64 count)
{
	if (target->is_local_heap)
		return heaps_have_more_rows(target, count);
	return statement_run(
			   psprintf("SELECT FROM %s OFFSET " INT64_FORMAT " LIMIT 1", target->name, count),
			   NULL) > 0;
}
